import numpy as np
import pytest

from ulr_jax.apps import examples, video


def overlap(masks, truth):
    return (masks & truth).sum(axis=(1, 2)) / (masks | truth).sum(axis=(1, 2))


@pytest.mark.parametrize("unit", [1, 1 / 255])
def test_the_object_is_followed_through_noise_and_drifting_light(unit):
    clip = examples.clip(seed=1)
    masks = video.segment(clip.frames * unit, clip.foreground, clip.background)
    assert overlap(masks, clip.truth).min() > 0.9
    assert not masks[:, :8, :14].any()


def test_grey_frames_and_an_object_that_hides():
    truth = np.zeros((6, 40, 40), bool)
    for time in (0, 1, 2, 4, 5):
        truth[time, 10:30, 5 + time : 25 + time] = True
    frames = np.random.default_rng(0).normal(truth, 0.1)
    scribbles = np.zeros((2, 40, 40), bool)
    scribbles[0, 20, 8:20] = scribbles[1, 2] = True
    masks = video.segment(frames, *scribbles)
    assert not masks[3].any()
    assert overlap(masks[[0, 2, 5]], truth[[0, 2, 5]]).min() > 0.9


def test_bad_clips_are_explained():
    frames, foreground, background, _ = examples.clip(2)
    for arguments, message in [
        ((frames[0, 0], foreground, background), "frames must be"),
        ((frames * np.nan, foreground, background), "frame 0"),
        ((frames, foreground[1:], background), r"foreground must have shape \(72, 96\)"),
        ((frames, foreground, 0 * background), "background marks no pixel"),
        ((frames, foreground, foreground), "both"),
    ]:
        with pytest.raises(ValueError, match=message):
            video.segment(*arguments)
