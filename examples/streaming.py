"""A keyword model that takes one frame a call, and keeps its history and hidden state itself.

The keywords here are made up: a tone that rises, falls or holds, over noise, in 16 bands.
"""

import torch
from torch import nn

import stagewise.compiler as sw

torch.manual_seed(0)
BANDS, FRAMES, TAPS = 16, 12, 3


def utterances(count):
    labels = torch.randint(3, (count,))
    pitch = torch.randint(5, 11, (count, 1)) + (labels[:, None] - 1) * torch.arange(FRAMES) * 0.4
    tones = torch.exp(-((torch.arange(BANDS)[:, None] - pitch[:, None]) ** 2))
    return tones + 0.2 * torch.randn(count, BANDS, FRAMES), labels


class Keywords(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(BANDS, 32, TAPS)
        self.gru = nn.GRU(32, 32, batch_first=True)
        self.head = nn.Linear(32, 3)
        self.register_buffer("history", torch.zeros(1, BANDS, TAPS - 1))
        self.register_buffer("hidden", torch.zeros(1, 1, 32))

    def whole(self, frames):
        """For training: a batch of whole utterances."""
        features = self.conv(nn.functional.pad(frames, (TAPS - 1, 0))).relu()
        return self.head(self.gru(features.mT)[1][0])

    def forward(self, frame):
        window = torch.cat((self.history, frame), 2)
        self.history.copy_(window[..., 1:])
        _, hidden = self.gru(self.conv(window).relu().mT, self.hidden)
        self.hidden.copy_(hidden)
        return self.head(hidden[0])


model = Keywords()
optimizer = torch.optim.Adam(model.parameters(), 1e-2)
for _ in range(150):
    frames, labels = utterances(64)
    optimizer.zero_grad()
    nn.functional.cross_entropy(model.whole(frames), labels).backward()
    optimizer.step()

# Calibration carries the state from one frame to the next, as a stream does.
stream = [frame for each in utterances(20)[0].split(1) for frame in each.split(1, 2)]
program = sw.compile(model.eval(), (stream[0],), calibration=stream, strict=True)
print(program)


def listen(utterance):
    program.reset()
    return [program(frame) for frame in utterance.split(1, 2)][-1]


frames, labels = utterances(200)
results = {
    "float, whole": model.whole(frames),
    "int8, streaming": torch.cat([*map(listen, frames.split(1))]),
}
for name, scores in results.items():
    print(f"{name:<16} {(scores.argmax(1) == labels).float().mean():.1%}")
