"""Keras's older way to augment images: outside the model, as each batch is fetched."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tinynet.arguments import look_up, per_axis, positive, refuse_unsupported
from tinynet.files import Where
from tinynet.ops.warp import FILL_MODES
from tinynet.preprocessing.changes import EACH_IMAGE, Parameters, changed
from tinynet.preprocessing.flows import Flow, Pictures
from tinynet.utils import pack_x_y_sample_weight, to_categorical
from tinynet.utils.image_folders import class_folders, files_under
from tinynet.utils.images import MODES
from tinynet.utils.rows import any_seed

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".ppm", ".tif", ".tiff")
EPSILON = 1e-6


def batch_of_images(x: ArrayLike) -> np.ndarray:
    if (x := np.asarray(x)).ndim != 4:
        raise ValueError(
            f"Images must be (images, height, width, channels), not {x.shape}. "
            "x[..., None] gives grey ones a channel, and x[None] makes a batch of one."
        )
    return x


def shifts(choices: float | Sequence[float], length: int, u: np.ndarray) -> np.ndarray:
    """In pixels, from draws `u` in [-1, 1). A float is a range, and an integer n a choice from
    `range(n)`; each goes either way. Below 1, they are shares of the length."""
    among = np.abs(choices if np.any(choices) else 0.0)
    scale = length if among.max() < 1 else 1
    if among.ndim == 0 and among.dtype.kind == "f":
        return u * among * scale
    among = among if among.ndim else np.arange(int(among))
    return np.sign(u) * among[(abs(u) % 1 * len(among)).astype(int)] * scale


@dataclass(eq=False)
class ImageDataGenerator:
    """Gives batches of images, each changed at random and then standardized. Angles are in
    degrees. A shift below 1 is a share of the image, and a larger one is in pixels."""

    featurewise_center: bool = False
    samplewise_center: bool = False
    featurewise_std_normalization: bool = False
    samplewise_std_normalization: bool = False
    zca_whitening: bool = False
    zca_epsilon: float = 1e-6
    rotation_range: float = 0
    width_shift_range: float | Sequence[float] = 0.0
    height_shift_range: float | Sequence[float] = 0.0
    brightness_range: Sequence[float] | None = None
    shear_range: float = 0.0
    zoom_range: Any = 0.0  # z, which is kept as [1 - z, 1 + z]; or such a pair
    channel_shift_range: float = 0.0
    fill_mode: str = "nearest"
    cval: float = 0.0
    horizontal_flip: bool = False
    vertical_flip: bool = False
    rescale: float | None = None
    preprocessing_function: Callable[[np.ndarray], ArrayLike] | None = None
    data_format: str | None = None
    validation_split: float = 0.0
    interpolation_order: int = 1
    dtype: str | None = None

    def __post_init__(self) -> None:
        refuse_unsupported("ImageDataGenerator", data_format=self.data_format, dtype=self.dtype)
        if np.ndim(self.zoom_range) == 0:
            self.zoom_range = [1 - self.zoom_range, 1 + self.zoom_range]
        for name in ("zoom_range", "brightness_range"):
            if (pair := getattr(self, name)) is not None and np.shape(pair) != (2,):
                raise ValueError(f"{name} must be a pair, (lowest, highest), not {pair!r}.")
        if not 0 <= (self.validation_split or 0) < 1:
            raise ValueError(f"validation_split must be from 0 to 1, not {self.validation_split}.")
        if self.featurewise_std_normalization or self.zca_whitening:
            self.featurewise_center = True
            self.featurewise_std_normalization = not self.zca_whitening
        if self.samplewise_std_normalization:
            self.samplewise_center = True
        self.mean: np.ndarray | None = None
        self.std: np.ndarray | None = None
        self.zca_whitening_matrix: np.ndarray | None = None
        self._sampling()

    def _sampling(self) -> tuple[bool, int, float]:
        is_bilinear = look_up("interpolation_order", self.interpolation_order, {"0": 0, "1": 1})
        return bool(is_bilinear), look_up("fill_mode", self.fill_mode, FILL_MODES), float(self.cval)

    def _draw(self, shape: Sequence[int], generator: np.random.Generator) -> Parameters:
        """The draws do not depend on the settings, so one seed moves images and masks alike."""
        u = generator.uniform(-1, 1, (10, shape[0]))
        bright, channel = self.brightness_range, self.channel_shift_range
        return {
            "theta": u[0] * self.rotation_range,
            "tx": shifts(self.width_shift_range, shape[2], u[1]),
            "ty": shifts(self.height_shift_range, shape[1], u[2]),
            "shear": u[3] * self.shear_range,
            "zx": np.interp(u[4], (-1, 1), self.zoom_range),
            "zy": np.interp(u[5], (-1, 1), self.zoom_range),
            "flip_horizontal": (u[6] < 0) & bool(self.horizontal_flip),
            "flip_vertical": (u[7] < 0) & bool(self.vertical_flip),
            "channel_shift_intensity": u[8] * channel if channel else None,
            "brightness": None if bright is None else np.interp(u[9], (-1, 1), bright),
        }

    def _augment(self, x: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        return changed(x, self._draw(x.shape, generator), self._sampling())

    def _prepare(self, x: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        x = self._augment(x, generator)
        if self.preprocessing_function:
            for image in x:
                if (result := self.preprocessing_function(image)) is None:
                    raise ValueError("preprocessing_function must return the image, not None.")
                image[...] = result
        return self._normalize(x)

    def _normalize(self, x: np.ndarray) -> np.ndarray:
        if self.rescale:
            x *= self.rescale
        if self.samplewise_center:
            x -= x.mean(EACH_IMAGE, keepdims=True)
        if self.samplewise_std_normalization:
            x /= x.std(EACH_IMAGE, keepdims=True) + EPSILON
        if self.featurewise_center:
            x -= self._fitted("mean")
        if self.featurewise_std_normalization:
            x /= self._fitted("std") + EPSILON
        if self.zca_whitening:
            matrix = self._fitted("zca_whitening_matrix")
            x = (x.reshape(-1, len(matrix)) @ matrix).reshape(x.shape)
        return x

    def _fitted(self, name: str) -> np.ndarray:
        if (value := getattr(self, name)) is None:
            raise ValueError(f"The ImageDataGenerator needs the data's {name}: call its fit(x).")
        return np.asarray(value)

    def _subset(self, subset: str | None, count: int) -> slice:
        """As in Keras, the validation part comes first."""
        end = int(count * (self.validation_split or 0))
        parts = {"training": slice(end, None), "validation": slice(end)}
        return slice(None) if subset is None else look_up("subset", subset, parts)

    def get_random_transform(self, img_shape: Sequence[int], seed: int | None = None) -> Parameters:
        """Parameters for `apply_transform`, for an image of this shape."""
        drawn = self._draw((1, *img_shape), np.random.default_rng(any_seed(seed)))
        return {name: None if value is None else value.item() for name, value in drawn.items()}

    def apply_transform(self, x: ArrayLike, transform_parameters: Parameters) -> np.ndarray:
        """One image, changed by `theta`, `tx`, `ty`, `shear`, `zx`, `zy`, `flip_horizontal`,
        `flip_vertical`, `channel_shift_intensity` and `brightness`."""
        x = np.asarray(x)
        batch = batch_of_images(x[None]).astype(np.float32)
        result = changed(batch, transform_parameters, self._sampling())[0]
        return (np.rint(result) if x.dtype.kind in "iu" else result).astype(x.dtype)

    def random_transform(self, x: ArrayLike, seed: int | None = None) -> np.ndarray:
        """One image, changed at random."""
        return self.apply_transform(x, self.get_random_transform(np.shape(x), seed))

    def standardize(self, x: np.ndarray) -> np.ndarray:
        """An image or a batch, preprocessed, rescaled and normalized. Floats change in place."""
        x = np.asarray(self.preprocessing_function(x) if self.preprocessing_function else x)
        can_change = x.dtype.kind == "f" and x.flags.writeable
        return self._normalize(x if can_change else x.astype(np.float32))

    def fit(
        self, x: ArrayLike, augment: bool = False, rounds: int = 1, seed: int | None = None
    ) -> None:
        """Find what the `featurewise` and `zca` settings need; with `augment`, from `rounds`
        random versions of each image."""
        x = batch_of_images(x)
        if not self.featurewise_center:
            return
        x = np.multiply(x, self.rescale or 1, dtype=np.float32)
        if augment:
            generator = np.random.default_rng(any_seed(seed))
            versions = [self._augment(x, generator) for _ in range(positive("rounds", rounds))]
            x = np.concatenate(versions)

        def mean(values: np.ndarray) -> np.ndarray:  # float32 would lose count on a large set
            return values.mean((0, 1, 2), np.float64).astype(np.float32).reshape(1, 1, -1)

        self.mean = mean(x)
        x -= self.mean
        if self.featurewise_std_normalization:
            self.std = np.sqrt(mean(np.square(x, out=x)))
        if self.zca_whitening:
            u, s, _ = np.linalg.svd(x.reshape(len(x), -1).T, full_matrices=False)
            self.zca_whitening_matrix = u * (len(x) ** 0.5 / (s + self.zca_epsilon)) @ u.T

    def flow(
        self,
        x: Any,
        y: ArrayLike | None = None,
        batch_size: int = 32,
        shuffle: bool = True,
        sample_weight: ArrayLike | None = None,
        seed: int | None = None,
        save_to_dir: Where | None = None,
        save_prefix: str = "",
        save_format: str = "png",
        ignore_class_split: bool = False,
        subset: str | None = None,
    ) -> Flow:
        """Batches from arrays. `x` is the images, or a pair of them and a model's other inputs."""
        x, others = x if isinstance(x, tuple | list) and np.ndim(x[0]) == 4 else (x, [])
        others = others if isinstance(others, list) else [others]
        x = batch_of_images(x)
        wholes = [
            None if each is None else np.asarray(each) for each in (y, sample_weight, *others)
        ]
        if lengths := {len(each) for each in wholes if each is not None} - {len(x)}:
            raise ValueError(f"There are {len(x)} images, but {min(lengths)} rows to go with them.")
        if not len(kept := x[part := self._subset(subset, len(x))]):
            raise ValueError(f"There are no images for {subset or 'the flow'}.")
        parts = [None if each is None else each[part] for each in wholes]
        if subset and self.validation_split and y is not None and not ignore_class_split:
            first, rest = np.split(np.asarray(y), [int(len(x) * self.validation_split)])
            if len(lone := np.setxor1d(first, rest)):
                raise ValueError(
                    f"The label {lone[0]} is in only one of the subsets. Shuffle the data first, "
                    "or pass ignore_class_split=True if the labels are not classes."
                )

        def pack(images: np.ndarray, rows: np.ndarray) -> Any:
            labels, weights, *more = (None if each is None else each[rows] for each in parts)
            return pack_x_y_sample_weight([images, *more] if more else images, labels, weights)

        order, saving = (batch_size, shuffle, seed), (save_to_dir, save_prefix, save_format)
        return Flow(kept, self._prepare, pack, order, saving, y=parts[0])

    def flow_from_directory(
        self,
        directory: Where,
        target_size: Sequence[int] = (256, 256),
        color_mode: str = "rgb",
        classes: Sequence[str] | None = None,
        class_mode: str | None = "categorical",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        save_to_dir: Where | None = None,
        save_prefix: str = "",
        save_format: str = "png",
        follow_links: bool = False,
        subset: str | None = None,
        interpolation: str = "nearest",
        keep_aspect_ratio: bool = False,
    ) -> Flow:
        """Batches from a folder of pictures for each class. The result has `class_indices`,
        `num_classes` and `samples`, and each file's entry in `classes` and `filenames`."""
        size = per_axis("target_size", tuple(target_size), 2)
        channels = len(look_up("color_mode", color_mode, MODES))
        if class_mode not in (modes := ("categorical", "binary", "sparse", "input", None)):
            raise ValueError(f"Unknown class_mode {class_mode!r}. Choose from {modes}.")
        names = class_folders(directory, classes if classes is not None and len(classes) else None)
        listings = [files_under(os.path.join(directory, n), SUFFIXES, follow_links) for n in names]
        listings = [listing[self._subset(subset, len(listing))] for listing in listings]
        if not (paths := [path for listing in listings for path in listing]):
            raise ValueError(f"{directory} has no pictures for {subset or 'any class'}.")
        labels = np.arange(len(names), dtype=np.int32).repeat(list(map(len, listings)))
        print(f"Found {len(paths)} images belonging to {len(names)} classes.")

        def pack(images: np.ndarray, rows: np.ndarray) -> Any:
            if class_mode == "categorical":
                return images, to_categorical(labels[rows], len(names))
            if class_mode == "input":
                return images, images.copy()
            return (images, labels[rows].astype(np.float32)) if class_mode else images

        return Flow(
            Pictures(paths, (color_mode, size, interpolation, keep_aspect_ratio)),
            self._prepare,
            pack,
            (batch_size, shuffle, seed),
            (save_to_dir, save_prefix, save_format),
            directory=directory,
            filepaths=paths,
            filenames=[path.removeprefix(os.path.join(directory, "")) for path in paths],
            samples=len(paths),
            classes=labels,
            labels=labels,
            class_indices={name: i for i, name in enumerate(names)},
            num_classes=len(names),
            class_mode=class_mode,
            color_mode=color_mode,
            target_size=size,
            image_shape=(*size, channels),
        )
