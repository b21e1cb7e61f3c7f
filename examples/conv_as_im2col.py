"""A convolution is a matrix product, once each patch of the image has been laid out as a row."""

import numpy as np

import tinynet as tn

_, (images, _) = tn.datasets.mnist.load_data()
image = tn.Tensor(images[:1, :, :, None] / 255, requires_grad=True)  # (1, 28, 28, 1)
edges = np.array([[1.0, 0, -1], [2, 0, -2], [1, 0, -1]])
kernel = np.stack([edges, edges.T], axis=-1)[:, :, None]  # (3, 3, 1 channel, 2 filters)

window = tn.ops.Window.of(rank=2, size=3)
patches = tn.ops.im2col(image, window)  # (1, 26, 26, 9, 1)
by_product = (patches.reshape(26 * 26, 9) @ kernel.reshape(9, 2)).reshape(1, 26, 26, 2)
print("Equals conv:", np.allclose(by_product, tn.ops.conv(image, kernel)))

# Backwards, col2im adds each patch's gradient to the pixels that the patch came from.
(by_product**2).sum().backward()
by_col2im = tn.ops.col2im(patches.grad, window, image.shape)
print("Gradient equals col2im:", np.allclose(image.grad, by_col2im))

for row in np.linalg.norm(by_product.numpy()[0, 4::2], axis=-1):
    print("".join(" .+#"[min(int(strength), 3)] for strength in row))
