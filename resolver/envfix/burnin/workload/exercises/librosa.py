"""Uses librosa."""

from . import offered, require, sound_file

PROVEN = ">=0.8,<0.12"


def analyse() -> None:
    """librosa: read a WAV file, and compute its spectrogram"""
    import librosa

    sound, rate = librosa.load(sound_file(), sr=None)
    librosa.feature.melspectrogram(y=sound, sr=rate, n_fft=256, n_mels=8)


def draw() -> None:
    """specshow, waveshow: draw a spectrogram and a wave"""
    require("matplotlib")
    import librosa.display
    from matplotlib.figure import Figure

    sound, rate = librosa.load(sound_file(), sr=None)
    above, below = Figure().subplots(2)
    librosa.display.specshow(abs(librosa.stft(sound, n_fft=256)), sr=rate, ax=above)
    offered(librosa.display, "waveshow")(sound, sr=rate, ax=below)


def analysis() -> None:
    """beat, effects, decompose: import these parts"""
    import librosa.beat
    import librosa.decompose
    import librosa.effects  # noqa: F401
