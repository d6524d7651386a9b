"""A cache that is passed as an input is written where it lies."""

import mmap

import numpy as np
import pytest
import torch
from support import BUILT, DEVICES, export, run


def attend(cache, rows, places):
    before = cache[0] + 0
    cache.index_copy_(0, places, rows)
    cache[1] = rows[0] * 2
    return cache[:3].sum(0) + before


def arguments(*places, length=9):
    return torch.randn(length, 4), torch.randn(2, 4), torch.tensor(places)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("place", ["host", "device", "strided"])
def test_it_changes_as_in_pytorch_and_not_at_all_in_a_call_that_fails(device, place):
    def given(*places, length=9):
        cache, *others = arguments(*places, length=length)
        return cache.T.contiguous().T if place == "strided" else cache, *others

    model = export(attend, *given(0, 5), dynamic=({0: torch.export.Dim.DYNAMIC}, None, None), device=device)
    for length in (9, 30, 9):
        expected = given(0, 0, length=length)[0]
        cache = model.upload(expected) if place == "device" else expected.clone()
        for places in [(0, 5), (2, length), (8, 1)]:
            rows = arguments(*places)[1:]
            if length in places:
                with pytest.raises(ValueError, match="out of range"):
                    model(cache, *rows)
            else:
                call = model.call_on_device if places == (8, 1) else model
                np.testing.assert_allclose(call(cache, *rows), attend(expected, *rows), atol=1e-6)
            np.testing.assert_array_equal(cache, expected)


def test_no_kernel_copies_it(tmp_path):
    model = export(attend, *arguments(0, 5, length=12345))
    model.save(tmp_path / "cache.vitric")
    for device in ("cpu", "vulkan"):
        profile = run(BUILT / "vitric", "profile", tmp_path / "cache.vitric", "--device", device)
        assert "12345" not in profile and str(12345 * 4) not in profile


def test_the_rest_of_it_is_never_touched(tmp_path):
    """Reading or writing a page past the end of a mapped file would end the process."""
    length = 1 << 16
    model = export(attend, *arguments(0, 5, length=length))
    with open(tmp_path / "cache", "w+b") as file:
        file.truncate(16 * length)
        cache = np.frombuffer(mmap.mmap(file.fileno(), 0), np.float32).reshape(length, 4)
        file.truncate(mmap.PAGESIZE)
        _, rows, places = arguments(0, 5)
        model(cache, rows, places)
        np.testing.assert_array_equal(cache[5], rows[1])


def test_a_negated_view_is_changed_too():
    model, (cache, *others) = export(attend, *arguments(0, 5)), arguments(0, 5)
    negated = torch._neg_view(-cache)
    torch.testing.assert_close((model(negated, *others), negated), (attend(cache, *others), cache))
