"""The model family. Each module has a `MODEL`: a subclass of `base.Model`."""

NAMES = ["softmax", "logistic", "linear", "template", "cnn"]
