"""Where older scripts look for the helpers for pictures."""

from tinynet.preprocessing.generator import ImageDataGenerator
from tinynet.utils.image_folders import smart_resize
from tinynet.utils.images import array_to_img, img_to_array, load_img, save_img

__all__ = [
    "ImageDataGenerator",
    "array_to_img",
    "img_to_array",
    "load_img",
    "save_img",
    "smart_resize",
]
