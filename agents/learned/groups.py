"""Between rows and their groups, in torch. `groups` has each row's, and never falls.

For a matrix, torch's own way to add up rows sorts them first, and takes five times as long.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


def group_sums(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """A number or a row for each of `count` groups."""
    if values.dim() == 1:
        return values.new_zeros(count).scatter_add_(0, groups, values)
    sums: Tensor = _Sums.apply(values, groups, count)
    return sums


def for_each_row(of_groups: Tensor, groups: Tensor) -> Tensor:
    """Its group's row of a matrix."""
    rows: Tensor = _Copies.apply(of_groups, groups)
    return rows


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(saved: Any, values: Tensor, groups: Tensor, count: int) -> Tensor:
        saved.groups = groups
        rows, each = (torch.arange(size, device=groups.device) for size in (len(values), count))
        return embedding_bag(rows, values.detach(), torch.searchsorted(groups, each), mode="sum")

    @staticmethod
    def backward(saved: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return for_each_row(gradient.contiguous(), saved.groups), None, None


class _Copies(torch.autograd.Function):
    @staticmethod
    def forward(saved: Any, of_groups: Tensor, groups: Tensor) -> Tensor:
        saved.groups, saved.count = groups, len(of_groups)
        return of_groups.index_select(0, groups)

    @staticmethod
    def backward(saved: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return group_sums(gradient, saved.groups, saved.count), None
