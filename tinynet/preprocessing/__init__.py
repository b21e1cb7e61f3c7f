"""`image.ImageDataGenerator`, and where older scripts look for some of `utils`."""

from tinynet.preprocessing import image, sequence
from tinynet.utils import image_dataset_from_directory, timeseries_dataset_from_array
