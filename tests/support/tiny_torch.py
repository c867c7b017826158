"""As much of torch as starts the hook."""


def stand_in_for_torch(folder):
    (folder / "torch").mkdir()
    (folder / "torch/__init__.py").write_text("import torch.version\n")
    (folder / "torch/version.py").touch()
