"""M-ALRAD in PyTorch, under the parameter names of the authors' checkpoints."""

import torch
from torch import Tensor, nn
from torch.nn import functional

POOLS = (8, 8, 4)


def autocast(x: Tensor, enabled: bool) -> torch.autocast:
    """bfloat16 on a tensor's device, without the cache of casts that CUDA graphs forbid."""
    return torch.autocast(x.device.type, torch.bfloat16, enabled, cache_enabled=False)


class Beamformer(nn.Module):
    def __init__(self, microphones: int) -> None:
        super().__init__()
        self.param_estimator = nn.Sequential(
            nn.Conv2d(2 * microphones, 64, 3, padding=1),
            nn.BatchNorm2d(64),
            nn.ELU(),
            nn.Conv2d(64, 2 * microphones, 3, padding=1),
        )


class MAlrad(nn.Module):
    """`forward` starts from the STFT, so that `torch.compile` meets no complex number."""

    def __init__(
        self, microphones: int = 4, channels_last: bool = False, bfloat16: bool = False
    ) -> None:
        super().__init__()
        self.bfloat16 = bfloat16
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.bm_weights = Beamformer(microphones)
        self.heatmap = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1, bias=False),
            nn.BatchNorm2d(16),
            nn.ELU(),
            nn.Conv2d(16, 64, 3, padding=1, bias=False),
            nn.BatchNorm2d(64),
            nn.ELU(),
            nn.Conv2d(64, 3, 1),
            nn.Sigmoid(),
        )
        for block, (inputs, outputs) in enumerate([(3, 32), (32, 64), (64, 128)], start=1):
            self.add_module(f"conv{block}", nn.Conv2d(inputs, outputs, (3, 1), padding=(1, 0)))
            self.add_module(f"bn{block}", nn.BatchNorm2d(outputs))
        self.gru1 = nn.GRU(256, 64, batch_first=True, bidirectional=True)
        self.gru2 = nn.GRU(128, 64, batch_first=True, bidirectional=True)
        self.fc = nn.Linear(128, 2)
        self.to(memory_format=self.layout)

    def convolve(self, spectra: Tensor, regularised: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the GRU's input frames, the orthogonality term and the sparsity term."""
        weights = self.bm_weights.param_estimator(spectra.contiguous(memory_format=self.layout))
        w_real, w_imag = weights.chunk(2, dim=1)
        x_real, x_imag = spectra[:, 0::2], spectra[:, 1::2]
        real = (x_real * w_real - x_imag * w_imag).sum(1)
        imag = (x_real * w_imag + x_imag * w_real).sum(1)
        power = real**2 + imag**2
        magnitude = (power + 1e-12).sqrt() + 1e-8
        x = torch.stack([(power + 1e-6).log(), imag / magnitude, real / magnitude], dim=1)
        x = x.contiguous(memory_format=self.layout)
        x = x * self.heatmap(x)
        for block, bins in enumerate(POOLS, start=1):
            x = functional.elu(getattr(self, f"bn{block}")(getattr(self, f"conv{block}")(x)))
            x = functional.max_pool2d(x, (bins, 1)) + functional.avg_pool2d(x, (bins, 1))
        frames = x.permute(0, 3, 2, 1).flatten(2)
        if not regularised:
            return frames, x.new_zeros(()), x.new_zeros(())
        identity = torch.eye(w_real.shape[1], device=x.device)
        rows = [part.flatten(2) for part in (w_real, w_imag)]
        orthogonality = sum((part @ part.mT - identity).square().sum() for part in rows)
        return frames, orthogonality, weights.abs().sum()

    def forward(self, spectra: Tensor, regularised: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        with autocast(spectra, self.bfloat16):
            frames, orthogonality, sparsity = self.convolve(spectra, regularised)
        # The GRUs are small, and casting their weights would cost more than it saves.
        frames = self.gru2(self.gru1(frames.to(spectra.dtype))[0])[0]
        return self.fc(frames[:, -1]), 1e-6 * orthogonality, 1e-6 * sparsity


def stft(waveforms: Tensor) -> Tensor:
    """Maps [batch, microphone, sample] to interleaved real and imaginary channels."""
    window = torch.hann_window(1024, dtype=waveforms.dtype, device=waveforms.device)
    spectra = torch.stft(waveforms.flatten(0, 1), 1024, 512, window=window, return_complex=True)
    parts = torch.view_as_real(spectra).permute(0, 3, 1, 2)
    return parts.reshape(len(waveforms), -1, *parts.shape[2:])
