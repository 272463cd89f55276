"""How a model learns: the loop, its settings, optimisers, augmentation and calibration."""
