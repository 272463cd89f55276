"""Our softmax regression on the features of a frozen, pretrained network."""
