"""The model family. Each module has a `MODEL`: a subclass of `base.Model`."""

NAMES = ["softmax", "logistic", "linear", "template", "cnn"]
PRETRAINED = "pretrained"  # which has a package of its own
