"""The thresholds behind verdicts and repairs, each with its meaning and its reason.

A constant that only one cue's measure uses, such as the width of a frame, is in that cue's file.
docs/results/benchmark.md says on which data the thresholds were chosen.
"""

# The data audit. A strength is Youden's J: the share of a class that has a cue, minus the
# share of the other images that has it.

SAMPLED_IMAGES = 1200
"""The audit's sample. It estimates a strength to within about 0.05 for two classes."""
FEWEST_IMAGES = 10
"""The smallest class that is tested. With fewer images, not even a cue in every image is
significant after the correction for multiple tests."""
SMALLEST_STRENGTH = 0.1
"""A cue is found only if its whole interval lies above this, since with thousands of images any
difference is significant."""
UNDECIDED_STRENGTH = 0.5
"""A cue is called clear only if its interval lies below this. Otherwise half of a class may still
have the cue."""
FALSE_ALARM_RATE = 0.05
"""The family-wise error rate of a whole audit, divided among all cues and classes."""
ABOUT_AS_STRONG = 0.85
"""A cue can explain another if it has this share of the other's strength. It is below 1 because a
cause is measured with noise."""

# Phrases, and which finding explains another.

HAS_PHRASE = 0.5
"""An image has a phrase if that phrase is likelier than all others of its family together."""
PLAUSIBLE_PHRASE = 0.15
"""Phrases differ in how readily they match, so each phrase's threshold is fitted to the data, down
to this. With a lower one, a phrase could rank the classes without describing either."""
STANDS_OUT = 0.93
"""The share of the vocabulary that a phrase must outscore to be true of an image. About six
phrases are true of a typical photograph."""
DESCRIBED = 2.0
"""The log-odds by which the vocabulary's best caption must beat a close-up, a texture and a scan,
in the median image. Solar cells, leaves and blood cells reach about 1 at most, and photographs,
cartoons, product pictures and faces 3.5 or more."""
PHRASES_A_CLASS = 3
"""The most phrases that are reported for one class. Further phrases mostly repeat these."""
ANOTHER_SOURCE = 0.5
"""The strength at which a difference between files suggests another source. A weaker one may come
from the subjects, as upright subjects give tall images."""
DECLARED_CAUSE = 0.5
"""Takes the place of ABOUT_AS_STRONG where one cue is known to cause the other."""
CHANGES_KIND = 0.55
"""A cue causes the kinds of image if its swap moves images this share of the way to the other
kind. An edit that only degrades an image moves it about halfway at most."""

# Leaks are observed directly, so they need a minimum size but no significance test.

SMALLEST_LEAKED_SHARE = 0.005
"""A share of the held-out images. A smaller leak cannot change an accuracy by a point."""
SMALLEST_CONTRADICTED_SHARE = 0.03
"""The share of images that have a copy in another class. Less is ordinary label noise."""

# A model's reliance: the accuracy that it loses when images get another class's cue.

EDITED_IMAGES = 200
"""This many estimate the loss to within about 0.05, if few edits change the model's answer."""
EDITED_A_CLASS = 30
"""The fewest edited images with which a class that loses three answers can still be cleared."""
MOST_EDITED = 1000
"""The most edited images in all. It bounds the time and memory for data with many classes."""
MOVED_SHARE = 0.7
"""An edit must move an image's measures this share of the way to the other class's. A weaker edit
leaves enough of the cue for a model to use, and would clear the model falsely."""
MOVABLE_SHARE = 0.25
"""A class is tested only if edits move the cue in this share of its images. They fail, for
instance, where blur would have to be undone."""
SMALLEST_RELIANCE = 0.05
"""A reliance is found only if its whole interval lies above this, since any edit costs a few
answers."""
UNDECIDED_RELIANCE = 0.15
"""A model is called clear only if the interval lies below this. A larger reliance would be worth
repairing."""
UNDECIDED_CLASS_RELIANCE = 0.3
"""The same for one class, which has fewer images. It keeps a large class from hiding the
reliance of a small class."""

# Conditions: whether real images show that a cue is not the class.

RIDGE_PENALTY = 10.0
"""The L2 penalty for features with a mean variance of 1. It is strong, since a few conflicting
images determine only the leading principal components."""
CLUSTERS_AGREE = 0.8
"""The least agreement between the kinds and k-means. Any hard task has images that a linear model
puts in the other class, so kinds count only if they also appear without the labels."""
WEAKEST_UNNAMED = 0.7
"""The least strength of a condition whose only evidence is real images. A weaker one costs a model
little, and is as often a real feature of the class, such as a defect's darkness."""
LEAST_EVIDENCE = 0.64
"""The least AUC with which conflicting images' classes are recognised within their conditions.
Wrong labels and borderline cases give about 0.5, and another laboratory or material 0.65 to
0.85."""
LEAST_SHIFT = 0.62
"""Conflicting images must move a classifier that has learned the shortcut this share of the way to
the other condition. Images with a mismeasured cue move it about 0.2, and a subtype of the class
that lies between the kinds about 0.5. True conflicting images move it 0.6 to 1."""
CLEAR_SHIFT = 0.7
"""A subtype sometimes passes LEAST_SHIFT, so below this a repair is only called likely."""

# Repairs.

WEAKEST_TARGET = 0.5
"""The least strength of a cue that is removed without being named. Real classes differ about this
much in colour or surroundings."""
NAMES_DESCRIBE = 0.6
"""The share of a class that its name must describe better than any empty name does."""
CUE_IS_CLASS = 0.4
"""A cue is the class if its swap moves images this share of the way to another class, as scored by
the class names."""
CUE_MATTERS = 0.15
"""The baseline relies on a cue if its swap moves the baseline's scores this share of the way to
another class. Otherwise the cue is only a detail of a wider difference, such as the material."""
EDITS_COUNT_AS = 50
"""In a rare group's score, the edited images together count as this many real ones. Edits are
artificial, but a cue's measures make errors too, and an image that is wrongly put in a rare group
is an easy one."""
LEAST_SKILL = 1 / 3
"""A model that ignores a cue must get this share of the way from chance to perfect accuracy.
Otherwise it has found no other feature, and the cue may be the class."""
LEAST_GAIN = 0.005
"""A candidate must beat the baseline's score by this much. A smaller gain is a tie."""

# The proof.

ENOUGH_HELD_OUT = 30
"""With fewer held-out images of a rare group, the training images are cross-validated too."""
FEWEST_JUDGED = 5
"""A group with fewer images is reported as too small to judge."""
PARTLY_REPAIRED = 0.1
"""Images that go against a cue are also unusual, and so a little harder for any model. Only a gap
in accuracy that is significantly wider than this counts as a remainder of the shortcut."""
