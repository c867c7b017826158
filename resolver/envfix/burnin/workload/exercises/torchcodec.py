"""Uses torchcodec."""

from . import offered, sound_file

PROVEN = ">=0.8,<0.11"


def video() -> None:
    """VideoDecoder: read a frame"""
    from torchcodec import decoders

    with open("grey.y4m", "wb") as file:
        file.write(b"YUV4MPEG2 W32 H32 F2:1 Ip A1:1 C420jpeg\n" + (b"FRAME\n" + b"\x80" * 1536) * 4)
    offered(decoders, "VideoDecoder")("grey.y4m")[0]


def audio() -> None:
    """AudioDecoder: read a WAV file"""
    from torchcodec import decoders

    offered(decoders, "AudioDecoder")(sound_file()).get_all_samples()
