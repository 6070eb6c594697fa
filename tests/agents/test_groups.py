"""Sums over groups of rows and their gradients, against a plain matrix product."""

import torch

from rackgym.agents.learned.groups import for_each_row, group_sums


def test_values_and_gradients_are_those_of_a_matrix_of_members():
    torch.manual_seed(0)
    groups = torch.tensor([0, 0, 0, 1, 3, 3])  # Groups 2 and 4 are empty.
    members = torch.eye(5)[groups]
    rows, of_groups = torch.randn(6, 3, requires_grad=True), torch.randn(5, 3, requires_grad=True)
    for given, ours, plain in (
        (rows, group_sums(rows, groups, 5), members.T @ rows),
        (rows, group_sums(rows[:, 0], groups, 5), members.T @ rows[:, 0]),
        (of_groups, for_each_row(of_groups, groups), members @ of_groups),
    ):
        weights = torch.randn(plain.shape)
        torch.testing.assert_close(ours, plain)
        gradients = (torch.autograd.grad(each, given, weights) for each in (ours, plain))
        torch.testing.assert_close(*gradients)
