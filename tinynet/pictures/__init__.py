"""Picture files, brought to the form of a model's training images."""

from tinynet.pictures.forms import FORMS, check_form, form_of, prepare
from tinynet.pictures.page import Page, find
from tinynet.pictures.reading import read
