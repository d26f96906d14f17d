"""Damages a file's bytes as downloads, disks and editors do."""

from hypothesis import strategies as st


@st.composite
def damaged(draw, content):
    rng = draw(st.randoms(use_true_random=True))
    start = rng.randrange(len(content))
    stop = min(len(content), start + rng.choice([1, 2, 8, 64, 600]))
    filling = {
        "zeroed": bytes(stop - start),
        "noise": rng.randbytes(stop - start),
        "removed": b"",
        "doubled": content[start:stop] * 2,
    }
    kind = draw(st.sampled_from([*filling, "cut"]))
    return content[:start] if kind == "cut" else content[:start] + filling[kind] + content[stop:]


def assert_brief(error):
    assert 1 <= len(str(error).splitlines()) <= 2, str(error)
