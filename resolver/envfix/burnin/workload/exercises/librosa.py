"""Uses librosa."""

from . import sound_file

PROVEN = ">=0.8,<0.12"


def analyse() -> None:
    """librosa: read a WAV file, and compute its spectrogram"""
    import librosa

    sound, rate = librosa.load(sound_file(), sr=None)
    librosa.feature.melspectrogram(y=sound, sr=rate, n_fft=256, n_mels=8)
