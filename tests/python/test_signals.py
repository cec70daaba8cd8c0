"""Fourier transforms and complex numbers. test_torch_samples.py also has each operator alone."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import fft, nn

import dragonet
from dragonet import compare
from pages import blocks, run_python
from support import NPU, Net, assert_agrees, assert_right, compile_quietly, on_both_backends, on_cpu, sqnr

FREE = torch.export.Dim.DYNAMIC


def noise(*shape):
    return torch.randn(*shape, dtype=torch.complex64)


def two_tones(samples):
    """Returns a loud tone, plus a tone that is 70 dB quieter and faint noise."""
    time = torch.arange(samples, dtype=torch.float64) * math.tau
    return (0.9 * (0.05 * time).sin() + 3e-4 * (0.31 * time).sin() + 1e-4 * torch.randn(samples)).float()[None]


def assert_right_on_others(body, make, target="cpu", least=110):
    model = body if isinstance(body, nn.Module) else Net(body)
    program = compile_quietly(model, make(), target=target)
    assert_agrees(program, model, [make()], least)
    return program


def test_every_kind_of_fft_agrees_with_eager():
    def body(x, z):
        return [
            fft.fft(x, n=67, norm="ortho"),
            fft.ifft(z, dim=1),
            fft.rfftn(x, s=(4, 9), norm="forward"),
            fft.irfft2(z, s=(5, 11)),
            fft.hfft(z),
            fft.ihfft2(x),
            fft.fftshift(fft.fftn(x)) * fft.fftfreq(14),
            # This result's imaginary parts are nothing but rounding errors.
            fft.ifft(fft.fft(x)),
        ]

    assert_right_on_others(body, lambda: (torch.randn(2, 5, 14), noise(3, 6, 7)))


def test_stft_and_istft_agree_with_eager():
    def body(x, z):
        window = torch.hamming_window(12)
        return [
            torch.stft(x, 16, 5, 12, window, normalized=True, return_complex=True),
            torch.stft(x[0], 15, 20, center=False, onesided=False, window=torch.kaiser_window(15), return_complex=True),
            torch.stft(x, 16, 4, 12, window, center=False, return_complex=True, align_to_window=True),
            torch.stft(z[0], 4, 2, window=z[1, 0, :4]),
            torch.istft(z, 16, 5, 12, window, length=28),
            torch.istft(z[0], 17, 4, window=torch.ones(17), center=False, normalized=True),
            torch.istft(z, 9, 3, window=torch.blackman_window(9), return_complex=True),
        ]

    assert_right_on_others(body, lambda: (torch.randn(2, 70), noise(2, 9, 7)))


def test_complex_arithmetic_agrees_with_eager():
    def body(m, a, b, x):
        filled = torch.zeros(3, 6, dtype=torch.complex64)
        filled[:, 1:5] = a * m.weight
        filled.imag[0] = 2
        return [
            [a + x, x - a, a * b, a / b, x / a, (2 - 1j) * x, a**b, a**-3, a.exp(), a.log(), a.sqrt(), a.tanh()],
            [a.abs(), a.angle(), a.sgn(), a.conj().imag, a.sum(0), a.mean(), a.var(1), a.norm(), a.cumsum(1)],
            [a @ b.mH, torch.einsum("ij,kj->ki", a, m.weight), torch.where(x > 0, a, 1j), torch.cat([a, x]), filled],
            [a[[2, 0], 1:].flip(0), F.pad(a, (1, 2), value=3), torch.polar(x, x[0]), torch.complex(x, x[:1])],
            [(a * 1e-30).abs(), (a * 1e30) / (b * 1e30), F.conv1d(a[None], m.weight[None, :, :2])],
        ]

    model = Net(body, weight=nn.Parameter(noise(3, 4)))
    assert_right_on_others(model, lambda: (noise(3, 4), noise(3, 4), torch.randn(3, 4)))


def test_float64_keeps_its_precision():
    assert_right_on_others(
        lambda x: fft.irfft(fft.rfft(x) ** 2), lambda: (torch.randn(2, 20_014, dtype=torch.float64),), least=280
    )


def test_inputs_state_and_branches_may_be_complex(tmp_path):
    def body(m, z):
        m.total.add_(torch.cond(z.real.sum() > 0, lambda z: z * z, lambda z: z.exp(), (z.resolve_conj(),)))
        return {"total": m.total * 1}

    model = Net(body, total=noise(2, 3))
    dragonet.compile(model, (noise(2, 3),), target="cpu").save(tmp_path / "model.dgn")
    program = dragonet.load(tmp_path / "model.dgn")
    z = noise(3, 2).T.conj()
    assert_agrees(program, model, [(z,), (-z,)])
    expected = model(z)["total"]
    for form in (z.resolve_conj().numpy(), torch.view_as_real(z.resolve_conj()).numpy()):
        result = program.session()(form)["total"]
        assert result.dtype == np.complex64 and sqnr(expected, result) > 110
    with pytest.raises(dragonet.Error, match="float32 but the program was compiled for complex64"):
        program(z.real)


def test_compare_and_the_command_take_complex_numbers(dragonet):
    model, z = Net(lambda z: fft.fft(z) * 2), noise(1, 6)
    assert compare(model, (z,), target="cpu").agrees
    compile_quietly(model, (noise(1, 6),), target="cpu").save("model.dgn")
    np.save("z.npy", z.numpy().astype(complex))
    assert "complex64[1, 6]" in dragonet("run", "model.dgn", "z.npy", "-o", "y.npy")
    assert sqnr(model(z), np.load("y.npy")) > 110


def test_transforms_take_dynamic_lengths():
    def body(m, x, z):
        spectra = torch.stft(x, 16, 4, window=m.window, return_complex=True)
        restored = [torch.istft(spectra * 1j + 1, 16, 4, window=m.window, length=n) for n in (None, x.shape[1])]
        return spectra.abs(), restored, fft.fft(x), fft.ifft(z + 1)

    model = Net(body, window=torch.hann_window(16))
    program = compile_quietly(
        model, (torch.randn(2, 64), noise(3, 8)), target="cpu", dynamic_shapes=(({0: FREE, 1: FREE}, {1: FREE}),)
    )
    assert_agrees(program, model, [(torch.randn(3, n), noise(3, n)) for n in (40, 67, 1000)], 110)


def test_windows_that_leave_a_gap_are_an_error():
    model = Net(lambda z, window: torch.istft(z, 8, 4, window=window))
    program = dragonet.compile(model, (noise(5, 4), torch.ones(8)), target="cpu")
    with pytest.raises(dragonet.Error, match="must overlap"):
        program(noise(5, 4), torch.eye(8)[0])


def test_an_operator_without_a_complex_form_is_named():
    with pytest.raises(dragonet.Error, match="no asin of complex numbers"):
        dragonet.compile(Net(torch.asin), (noise(3),), target="cpu")


def test_transforms_run_on_the_npu():
    def body(m, x, z):
        spectra = torch.stft(x, 16, 6, window=m.window, return_complex=True)
        restored = torch.istft(z, 16, 6, window=m.window)
        return spectra, restored, fft.rfft(x), fft.irfft(z, 9), fft.fft2(z), fft.ifft(z, dim=1), (z * 1000).abs()

    model = Net(body, window=torch.hann_window(16))
    assert_right(model, (torch.randn(2, 50), noise(2, 9, 5)), NPU, least=50)


@on_both_backends
def test_spectral_layers_and_rotations_need_no_fallback(target):
    def body(m, x):
        modes = torch.einsum("bim,iom->bom", fft.rfft(x)[..., :4], m.modes)
        x = F.gelu(fft.irfft(modes, 16))
        x = m.norm(x + fft.fft2(x).real)
        return torch.view_as_real(torch.view_as_complex(x.reshape(2, 6, 8, 2)) * m.turns).flatten(2)

    turns = torch.polar(torch.ones(6, 8), torch.randn(6, 8))
    model = Net(body, modes=nn.Parameter(noise(6, 6, 4)), norm=nn.LayerNorm(16), turns=turns)
    program = assert_right_on_others(model, lambda: (torch.randn(2, 6, 16),), target, {"cpu": 110, NPU: 45}[target])
    assert target == "cpu" or not on_cpu(program)


@pytest.mark.parametrize(("target", "precision"), [(NPU, "fp16"), (NPU, "int8"), ("cpu", "int8")])
def test_quiet_bins_survive_though_the_example_has_none(target, precision):
    def body(m, x):
        emphasised = x[:, 1:] - 0.5 * x[:, :-1]
        power = torch.stft(emphasised, 64, 32, window=m.window, return_complex=True).abs() ** 2
        bands = (power.mT @ m.bank).clamp(min=1e-10).log10()
        return bands, m.layer(bands)

    bank = torch.eye(33)[:, :32] + torch.eye(33)[:, 1:]
    model = Net(body, window=torch.hann_window(64), bank=bank, layer=nn.Linear(32, 32))
    calibration = [(torch.randn(1, 513),) for _ in range(8)]
    options = {"calibration": calibration} if precision == "int8" else {}
    program = compile_quietly(model, calibration[0], target=target, precision=precision, **options)
    x = two_tones(513)
    assert (program(x)[0] - model(x)[0]).abs().max() < 0.01
    (layer,) = (record for record in program.placement if record.module == "layer")
    assert (layer.backend, layer.precision) == ("cpu" if target == "cpu" else "htp", precision)


def test_a_spectrum_that_is_an_output_keeps_its_quiet_bins():
    model = Net(lambda x: fft.rfft(x * torch.hann_window(256)).abs())
    program = compile_quietly(model, (torch.randn(1, 256),), target=NPU)
    x = two_tones(256)
    assert (program(x) / model(x)).log10().abs().max() < 0.02


def test_a_log_spectrum_without_a_fallback_is_an_error():
    model = Net(lambda x: (torch.view_as_real(fft.rfft(x)).square().sum(-1) + 1e-10).log())
    with pytest.raises(dragonet.Error, match=r"(?s)quiet bins count.*fallback=True"):
        dragonet.compile(model, (torch.randn(1, 64),), target=NPU, fallback=False)


def test_the_signal_pages_example_runs():
    page = run_python(*blocks("signals.md", "python"))
    assert sqnr(page["model"](page["sound"]), page["features"]) > 100
