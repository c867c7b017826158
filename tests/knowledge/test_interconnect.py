"""Links that are at fault, and the healthy machines that look like them."""

import pytest

from envfix.check.assess import assess
from envfix.check.events import event_findings
from envfix.host.model import Gpu, Host, InfinibandPort
from envfix.host.watch import GpuEvents
from envfix.packages.stack import Stack

H100, A100 = "NVIDIA H100 80GB HBM3", "NVIDIA A100 80GB PCIe"
V100, RTX = "Tesla V100-SXM2-16GB", "NVIDIA GeForce RTX 3090"


def findings(db, **fields):
    host = Host("linux-64", **fields)
    return [finding.id for finding in assess(db, Stack(), [host], None, {}).findings]


@pytest.mark.parametrize(
    ("gpus", "virtual", "warned"),
    [
        ([Gpu(H100, nvlinks=18), Gpu(H100, nvlinks=18)], False, False),
        ([Gpu(H100, nvlinks=18), Gpu(H100, nvlinks=17)], True, True),
        ([Gpu(H100, nvlinks=18), Gpu(H100, nvlinks=0)], False, True),
        (
            [Gpu("NVIDIA B200", nvlinks=18, nvswitch=True), Gpu("NVIDIA B200", nvlinks=0)],
            True,
            True,
        ),
        ([Gpu(H100, nvlinks=18), Gpu(H100, nvlinks=0, mig=True)], False, False),
        ([Gpu(H100, nvlinks=18), Gpu(H100)], False, False),
        ([Gpu(A100, nvlinks=12), Gpu(A100, nvlinks=0)], False, False),
        ([Gpu(A100, nvlinks=12), Gpu(A100, nvlinks=8)], False, True),
        ([Gpu(A100, nvlinks=12), Gpu(RTX, nvlinks=4)], False, False),
        ([Gpu(V100, nvlinks=5), Gpu(V100, nvlinks=4)], True, False),
        ([Gpu(V100, nvlinks=6), Gpu(V100, nvlinks=4)], False, True),
    ],
)
def test_nvlink_counts(db, gpus, virtual, warned):
    found = findings(db, gpus=tuple(gpus), virtual_machine=virtual)
    assert ("nvlink-links-missing" in found) == warned


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ({}, []),
        ({"rate_gbps": 200}, ["infiniband-rates-differ"]),
        ({"rate_gbps": 100, "board": "another"}, []),
        ({"rate_gbps": 25, "link_layer": "Ethernet"}, []),
        ({"rate_gbps": 10, "state": "down", "errors": {"link_downed": 99}}, []),
        ({"rate_gbps": None}, []),
        ({"errors": {"link_downed": 2, "symbol_error": 12}}, []),
        ({"errors": {"link_downed": 4, "link_error_recovery": 6}}, ["infiniband-link-errors"]),
        ({"errors": {"symbol_error": 65535}}, ["infiniband-link-errors"]),
        ({"errors": {"port_rcv_remote_physical_errors": 65535}}, []),
    ],
)
def test_infiniband(db, second, expected):
    healthy = {"state": "active", "link_layer": "InfiniBand", "rate_gbps": 400, "board": "MT_1"}
    ports = InfinibandPort("mlx5_0", 1, **healthy), InfinibandPort("mlx5_1", 1, **healthy | second)
    assert findings(db, gpus=(Gpu(H100),), infiniband_ports=ports, peermem=False) == expected
    assert findings(db, infiniband_ports=ports) == []


@pytest.mark.parametrize(
    ("name", "widths", "virtual", "samples", "expected"),
    [
        (H100, [16, 16], False, 3, []),
        (H100, [8], False, 3, [("pcie-link-degraded", "warning")]),
        (H100, [8], False, 2, []),
        (H100, [16, 8], True, 3, [("pcie-link-degraded", "warning")]),
        ("Tesla T4", [8, 8], True, 3, [("pcie-link-narrow", "info")]),
        (RTX, [16, 4], False, 3, [("pcie-link-narrow", "info")]),
        ("NVIDIA GH200 480GB", [1], False, 3, [("pcie-link-narrow", "info")]),
    ],
)
def test_pcie_widths_under_load(db, name, widths, virtual, samples, expected):
    by_index = dict(enumerate(widths))
    gpus = [Gpu(name, index=index, pcie_max_width=16) for index in by_index]
    events = GpuEvents(busy_pcie_width=by_index, busy_samples=dict.fromkeys(by_index, samples))
    found = event_findings(db, Host("linux-64", virtual_machine=virtual), gpus, events)
    assert [(finding.id, finding.severity) for finding in found] == expected
