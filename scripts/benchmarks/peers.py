"""Times the same steps in PyTorch and diffusers. Run through speed.py."""

import copy
import itertools
import json
import sys
from collections.abc import Callable
from typing import Any

import torch
import workloads as w
from torch import nn
from torch.nn import functional

Timed = tuple[Callable[[], object], Any]


def _images(shape: tuple[int, ...], layout: Any) -> Any:
    return torch.rand(w.BATCH, shape[2], *shape[:2]).contiguous(memory_format=layout)


def dominance(variant: str, layout: Any) -> Timed:
    layers, widths = [], (1, 8, 16, 32, 32, 64)
    for given, width in itertools.pairwise(widths):
        layers += [
            nn.Conv2d(given, width, 3, padding=1),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.ReLU(),
        ]
    head = [nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 10)]
    model = nn.Sequential(*layers, nn.Flatten(), *head).to(memory_format=layout)
    adam = torch.optim.Adam(model.parameters(), fused=True)
    images, maps = _images(w.DIGITS, layout), _images(w.DIGITS, layout)
    labels = torch.arange(w.BATCH) % w.CLASSES

    def truth(image: Any, label: Any) -> tuple[Any, Any]:
        logits = model(image[None])[0]
        return logits.softmax(0).gather(0, label[None])[0], logits

    def step() -> None:
        if variant == "vmap":
            slopes, logits = torch.func.vmap(torch.func.grad(truth, has_aux=True))(images, labels)
        else:
            logits = model(watched := images.detach().requires_grad_())
            chosen = logits.softmax(1).gather(1, labels[:, None]).sum()
            [slopes] = torch.autograd.grad(chosen, watched, create_graph=True)
        loss = functional.cross_entropy(logits, labels) + (maps - slopes).square().sum() / w.BATCH
        adam.zero_grad()
        loss.backward(inputs=list(model.parameters()))
        adam.step()

    return step, model


def ensemble(variant: str, layout: Any) -> Timed:
    def member() -> Any:
        pairs = [
            (nn.Conv2d(a, b, 3, 2, 1), nn.ReLU(True)) for a, b in ((3, 16), (16, 32), (32, 32))
        ]
        body = [layer for pair in pairs for layer in pair]
        return nn.Sequential(*body, nn.Flatten(), nn.Linear(512, w.CLASSES)).to(
            memory_format=layout
        )

    members = nn.ModuleList(member() for _ in range(w.MEMBERS))
    stacked, _ = torch.func.stack_module_state(list(members))
    skeleton = copy.deepcopy(members[0]).to("meta")
    adam = torch.optim.Adam(
        stacked.values() if variant == "vmap" else members.parameters(), fused=True
    )
    images, real = _images(w.SHAPE, layout), w.BATCH // 2
    labels = (torch.arange(real) % w.CLASSES).repeat_interleave(w.MEMBERS)

    def step() -> None:
        if variant == "vmap":
            logits = torch.func.vmap(
                lambda own: torch.func.functional_call(skeleton, own, images), out_dims=1
            )(stacked)
        else:
            logits = torch.stack([model(images) for model in members], 1)
        flat = logits[real:].softmax(2).flatten(1)
        joint, marginal = flat.T @ flat / len(flat), flat.mean(0)
        terms = joint * ((joint + 1e-12).log() - (marginal.outer(marginal) + 1e-12).log())
        pairs = terms.view(w.MEMBERS, w.CLASSES, w.MEMBERS, w.CLASSES).sum((1, 3))
        information = (pairs.sum() - pairs.trace()) / (w.MEMBERS * (w.MEMBERS - 1))
        loss = functional.cross_entropy(logits[:real].flatten(0, 1), labels) + w.GAMMA * information
        adam.zero_grad()
        loss.backward()
        adam.step()

    return step, members[0]


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.time = nn.Linear(128, width)
        self.norms = nn.ModuleList(
            nn.GroupNorm(4, width) if width >= 48 else nn.Identity() for _ in range(2)
        )

    def forward(self, features: Any, time: Any) -> Any:
        inner = self.first(self.norms[0](features).relu()).add_(self.time(time)[..., None, None])
        return self.second(self.norms[1](inner).relu_()).add_(features)


class UNet(nn.Module):
    """The project's small U-Net, layer for layer."""

    def __init__(self) -> None:
        super().__init__()
        self.time, self.stem = nn.Linear(32, 128), nn.Conv2d(3, 32, 4, 2, 1)
        self.mean, self.norm = nn.Parameter(torch.zeros(1, 3, 32, 32)), nn.GroupNorm(1, 32)
        self.blocks = nn.ModuleList(Block(width) for width in (32, 48, 64, 64, 48, 32))
        self.down = nn.ModuleList([nn.Conv2d(32, 48, 3, 2, 1), nn.Conv2d(48, 64, 3, 2, 1)])
        self.up = nn.ModuleList(nn.Conv2d(a, 4 * b, 1) for a, b in ((64, 48), (48, 32), (32, 3)))

    def forward(self, noisy: Any, times: Any) -> Any:
        phases = times[:, None] * torch.logspace(0, 2.3, 16)
        time = functional.silu(self.time(torch.cat([phases.sin(), phases.cos()], 1)))
        features, skips = (
            self.stem(noisy - (times * torch.pi / 2).cos()[:, None, None, None] * self.mean),
            [],
        )
        for block, down in zip(self.blocks, self.down, strict=False):
            skips.append(block(features, time))
            features = down(skips[-1])
        features = self.blocks[3](self.blocks[2](features, time), time)
        for block, up in zip(self.blocks[4:], self.up, strict=False):
            features = block(skips.pop() + functional.pixel_shuffle(up(features), 2), time)
        return self.mean + functional.pixel_shuffle(self.up[2](self.norm(features).relu_()), 2)


def sampling(variant: str, layout: Any) -> Timed:
    from diffusers import DDIMScheduler

    model = UNet().to(memory_format=layout).eval()
    scheduler = DDIMScheduler(beta_schedule="squaredcos_cap_v2", prediction_type="sample")
    scheduler.set_timesteps(w.DDIM_STEPS)

    def step() -> None:
        with torch.inference_mode():
            noisy = torch.randn_like(_images(w.SHAPE, layout))
            for t in scheduler.timesteps:
                noisy = scheduler.step(model(noisy, t.expand(w.BATCH) / 1000), t, noisy).prev_sample

    return step, model


def main(workload: str, variant: str) -> None:
    layout = torch.channels_last if variant.endswith("channels_last") else torch.contiguous_format
    step, model = {"dominance": dominance, "ensemble": ensemble, "sampling": sampling}[workload](
        variant, layout
    )
    weights = sum(parameter.numel() for parameter in model.parameters())
    print(json.dumps(w.timed(step) | {"weights": weights}))


if __name__ == "__main__":
    main(*sys.argv[1:])
