"""Uses torchaudio."""

from . import NotOffered, device, require, sound_file

PROVEN = ">=2.5,<2.11"


def transform() -> None:
    """torchaudio: resample a sound, and compute its spectrogram"""
    import torch
    from torchaudio import transforms

    sound = transforms.Resample(16000, 8000)(torch.randn(1, 4000))
    transforms.MelSpectrogram(8000, n_mels=8).to(device())(sound.to(device()))


def load() -> None:
    """load: read a WAV file"""
    import torchaudio

    if not hasattr(torchaudio, "list_audio_backends"):
        require("torchcodec")
    elif not torchaudio.list_audio_backends():
        raise NotOffered("no audio backend is installed")
    torchaudio.load(sound_file())
