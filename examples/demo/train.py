"""Trains the demo's digit classifier, and writes digits.onnx and the held-out sample digits.npz beside this file.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998),
UCI Machine Learning Repository, CC BY 4.0: 1,797 images of 8x8 pixels, each pixel from 0 to 16.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

FOLDER = Path(__file__).parent
BRIGHTEST = 16
EPOCHS = 30
BATCH_SIZE = 64


class DigitClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(32 * 4 * 4, 10),
        )

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        probabilities = self.layers(image).softmax(dim=1)
        return probabilities, probabilities.argmax(dim=1)


def train(images: torch.Tensor, labels: torch.Tensor) -> DigitClassifier:
    classifier = DigitClassifier()
    optimizer = torch.optim.AdamW(classifier.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(classifier.layers(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
    return classifier.eval()


def export(classifier: DigitClassifier, example: torch.Tensor) -> None:
    outputs = ["probabilities", "digit"]
    torch.onnx.export(
        classifier,
        (example,),
        FOLDER / "digits.onnx",
        dynamo=False,
        opset_version=17,
        input_names=["image"],
        output_names=outputs,
        dynamic_axes={name: {0: "batch"} for name in ["image", *outputs]},
    )


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The weights then do not depend on the number of cores.
    digits = load_digits()
    images = (digits.images[:, np.newaxis] / BRIGHTEST).astype(np.float32)
    parts = train_test_split(images, digits.target, test_size=0.2, stratify=digits.target, random_state=0)
    train_images, test_images, train_labels, test_labels = map(torch.from_numpy, parts)

    classifier = train(train_images, train_labels)
    correct = int((classifier(test_images)[1] == test_labels).sum())
    print(f"{correct} of {len(test_labels)} held-out images are classified correctly")

    # The first held-out image of each digit, in order, so the right answer reads 0 to 9.
    sample = torch.stack([test_images[test_labels == digit][0] for digit in range(10)])
    np.savez(FOLDER / "digits.npz", image=sample.numpy())
    export(classifier, sample)


if __name__ == "__main__":
    main()
