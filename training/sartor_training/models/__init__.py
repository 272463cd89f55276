"""The models that are trained from scratch."""

# Each is an `ImageModel`. They are named here as text, since importing torch is slow.
CLASSES = {
    "softmax": "image_regression.Softmax",
    "logistic": "image_regression.Logistic",
    "linear": "image_regression.Linear",
    "template": "template.Templates",
    "cnn": "cnn.CNN",
}
NAMES = list(CLASSES)
PRETRAINED = "pretrained"  # which has a package of its own
