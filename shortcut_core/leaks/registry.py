"""Every kind of leak, by the name that its findings have."""

from shortcut_core.leaks import copies, subjects

LEAKS = {leak.name: leak for leak in (copies.LEAK, subjects.LEAK)}
