"""Test-time augmentation: predict on several augmented views, map each prediction back to the image, and average them.

A threshold stands in for a trained model, so that this runs in seconds. Any function of an image will do.
"""

from collections.abc import Callable

import numpy as np
import skimage

import augd

Model = Callable[[np.ndarray], np.ndarray]


def predict_averaged(model: Model, image: np.ndarray, pipeline: augd.Pipeline, views: int) -> np.ndarray:
    """The mean of the model's predictions on the image itself and on `views` draws, on the image's grid.

    A prediction has the spatial shape of the model's input, and may have any number of channels.
    """
    total = np.array(model(image), np.float32)  # this prediction covers every pixel, so no count is 0
    count = np.ones_like(total)
    for key in range(views):
        draw = pipeline.draw(image, key=key)
        prediction = np.asarray(model(draw(image)), np.float32)
        # NaN marks the pixels that this view did not see. A fill of 0 would drag the mean down there.
        restored = draw.invert(prediction, augd.Scores(fill=float("nan")))
        seen = ~np.isnan(restored)
        total += np.where(seen, restored, 0)
        count += seen
    return total / count


def dice(predicted: np.ndarray, truth: np.ndarray) -> float:
    return float(2 * (predicted & truth).sum() / (predicted.sum() + truth.sum()))


def main() -> None:
    image = skimage.data.cell()[214:534, 230:550].astype(np.float32)
    threshold = skimage.filters.threshold_otsu(image)
    rng = np.random.default_rng(0)

    def unsteady_model(view: np.ndarray) -> np.ndarray:
        return view + rng.normal(0, 50, view.shape) > threshold

    transforms = [augd.Flip(), augd.Rotate(), augd.Scale((0.9, 1.2)), augd.Elastic(6)]
    pipeline = augd.Pipeline(transforms, axes="YX", border="reflect")
    print("Dice of a noisy threshold, against the same threshold without noise:")
    for views in (0, 4, 16):
        averaged = predict_averaged(unsteady_model, image, pipeline, views)
        print(f"  {views:>2} augmented views: {dice(averaged > 0.5, image > threshold):.3f}")


if __name__ == "__main__":
    main()
