"""Fine-tunes a network as users of fastai or timm would, and exports it to ONNX.

python -m benchmarks.peer_trainers fastai|timm SPLITS.json OUT.onnx

Both get the backbone that learns most in a few minutes on a CPU, and the usual recipe for it.
It prints the accuracy on the test photos, and the seconds until it had that.
"""

import json
import math
import sys
import time
from pathlib import Path

import torch
from PIL import Image
from torchvision import transforms

BACKBONE, TRAINING_SIDE, SIDE = "mobilenetv3_large_100.ra_in1k", 160, 192
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_BATCH, _EPOCHS, _LEAST_STEPS = 32, 4, 100

Rows = list[tuple[str, int]]


def _epochs(rows: Rows) -> int:
    return max(_EPOCHS, math.ceil(_LEAST_STEPS * _BATCH / len(rows)))


def _batches(rows: Rows, steps: list, **options: bool) -> torch.utils.data.DataLoader:
    prepare = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])

    def loaded(batch: Rows) -> tuple[torch.Tensor, torch.Tensor]:
        images = torch.stack([prepare(Image.open(path).convert("RGB")) for path, _ in batch])
        labels = torch.tensor([label for _, label in batch])
        return images.contiguous(memory_format=torch.channels_last), labels

    return torch.utils.data.DataLoader(rows, _BATCH, collate_fn=loaded, **options)


def with_timm(rows: Rows, classes: int) -> torch.nn.Module:
    import timm

    model = timm.create_model(BACKBONE, pretrained=True, num_classes=classes)
    model.classifier.weight.data.zero_()
    model.to(memory_format=torch.channels_last)
    crops = [
        transforms.RandomResizedCrop(TRAINING_SIDE, (0.35, 1)),
        transforms.RandomHorizontalFlip(),
    ]
    batches = _batches(rows, crops, shuffle=True, drop_last=True)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    steps = _epochs(rows) * len(batches)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, steps, pct_start=0.15)
    for _ in range(_epochs(rows)):
        for images, labels in batches:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1).backward()
            optimiser.step()
            schedule.step()
    return model


def with_fastai(rows: Rows, classes: int) -> torch.nn.Module:
    from fastai.vision import all as fast

    block = fast.DataBlock(
        (fast.ImageBlock, fast.CategoryBlock(vocab=list(range(classes)))),
        get_x=fast.ItemGetter(0),
        get_y=fast.ItemGetter(1),
        splitter=fast.IndexSplitter([0]),  # it validates after each epoch, which only takes time
        item_tfms=fast.RandomResizedCrop(TRAINING_SIDE, min_scale=0.35),
        batch_tfms=fast.Flip(),
    )
    learner = fast.vision_learner(block.dataloaders(rows, bs=_BATCH, num_workers=0), BACKBONE)
    learner.model.to(memory_format=torch.channels_last)
    with learner.no_bar(), learner.no_logging():
        learner.fine_tune(_epochs(rows) - 1, 1e-2, lr_mult=10)
    return learner.model


def main(peer: str, splits: str, out: str) -> None:
    started, data = time.perf_counter(), json.loads(Path(splits).read_text())
    torch.manual_seed(0)
    trainer = {"fastai": with_fastai, "timm": with_timm}[peer]
    model = trainer(list(map(tuple, data["train"])), data["classes"]).eval()
    with torch.no_grad():
        batches = _batches(data["test"], [transforms.Resize((SIDE, SIDE))])
        right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in batches)
    result = {"test_accuracy": right / len(data["test"]), "seconds": time.perf_counter() - started}
    torch.onnx.export(model, (torch.zeros(1, 3, SIDE, SIDE),), out, verbose=False)
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
