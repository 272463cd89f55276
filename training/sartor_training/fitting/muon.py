"""Muon: momentum SGD whose step is orthogonalised, so that every direction learns equally fast.

torch has one, but only for matrices and in bfloat16, which is slow on most CPUs.
"""

import torch
from torch import Tensor


class Muon:
    """Optimises convolution kernels [out, in, height, width] that batch norm follows."""

    def __init__(self, kernels: list[Tensor], momentum: float, weight_decay: float) -> None:
        self.kernels, self.momentum, self.weight_decay = kernels, momentum, weight_decay
        self.velocities = [torch.zeros_like(kernel) for kernel in kernels]

    @torch.no_grad()
    def step(self, lr: float) -> None:
        for kernel, velocity in zip(self.kernels, self.velocities, strict=True):
            assert kernel.grad is not None
            velocity.lerp_(kernel.grad, 1 - self.momentum)
            ahead = kernel.grad.lerp(velocity, self.momentum).movedim(1, -1)  # as it lies in memory
            direction = orthogonalised(ahead.flatten(1)).reshape(ahead.shape).movedim(-1, 1)
            kernel.mul_(1 - lr * self.weight_decay).sub_(direction, alpha=lr)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by Newton–Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    X: Tensor = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        A = X @ X.T
        X = torch.addmm(X, torch.addmm(A, A, A, beta=-4.775, alpha=2.0315), X, beta=3.4445)
    return X
