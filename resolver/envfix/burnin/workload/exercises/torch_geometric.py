"""Uses PyG."""

from . import device, train_two_steps

PROVEN = ">=2.4,<2.9"


def train() -> None:
    """torch_geometric: batch two graphs, and train two steps"""
    import torch
    from torch_geometric.data import Batch, Data
    from torch_geometric.nn import GCNConv

    graph = Data(x=torch.randn(3, 4), edge_index=torch.tensor([[0, 1], [1, 2]]))
    batch = Batch.from_data_list([graph, graph]).to(device())
    model = GCNConv(4, 2).to(device())
    train_two_steps(model, lambda: model(batch.x, batch.edge_index).sum())
