"""Picture files, brought to the form of a model's training images."""

from tinynet.pictures.forms import DIGIT_FORMS, FORMS, check_form, form_for, form_of, prepare
from tinynet.pictures.page import Page, find
from tinynet.pictures.reading import read
