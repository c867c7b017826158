"""Uses PyG."""

import os
import zipfile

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


def dataset() -> None:
    """TUDataset, Planetoid, InMemoryDataset: fetch a dataset, process it and load it"""
    from torch_geometric.datasets import TUDataset

    files = {"A": "1, 2\n2, 1\n3, 4\n4, 3\n", "graph_indicator": "1\n1\n2\n2\n"}
    with zipfile.ZipFile("TOY.zip", "w") as archive:
        for name, text in {**files, "graph_labels": "0\n1\n"}.items():
            archive.writestr(f"TOY/TOY_{name}.txt", text)

    class Toy(TUDataset):
        url = f"file://{os.getcwd()}"

    Toy("graphs", "TOY")[0]
