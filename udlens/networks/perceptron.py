"""A network with one hidden layer."""

from torch import Tensor, nn

from udlens.networks.dropout import dropout


class Perceptron(nn.Module):
    """The small tanh network behind p(t|x), s(t|type) and the MLP baseline."""

    def __init__(self, input_size: int, hidden_size: int, output_size: int, rate: float) -> None:
        super().__init__()
        self.hidden = nn.Linear(input_size, hidden_size)
        self.output = nn.Linear(hidden_size, output_size)
        self.rate = rate

    def forward(self, inputs: Tensor) -> Tensor:
        return self.output(dropout(self.hidden(inputs).tanh(), self.rate, self.training)).float()
