"""Checks all 82 million parameters of distilgpt2 in float32, and then finds a planted fault.

Needs torch and transformers, downloads the model on first use, and takes about 6 GB of memory.
"""

from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from gradcheck_ext.torch import check_module

NAME = "distilbert/distilgpt2"
TEXT = "A gradient that nobody has checked is a guess, however carefully it was derived by hand."


def main() -> None:
    model = AutoModelForCausalLM.from_pretrained(NAME)
    tokens = AutoTokenizer.from_pretrained(NAME)(TEXT, return_tensors="pt").input_ids[:, :16]

    def loss(model: nn.Module) -> Tensor:
        return model(tokens, labels=tokens).loss

    print("As it is:")
    print(check_module(model, loss))

    row = tokens[0, 5]
    table = model.get_input_embeddings().weight
    table.register_hook(lambda gradient: gradient.index_fill(0, row, 0))
    print(f"\nWith the gradient of embedding row {int(row)} zeroed by a hook:")
    print(check_module(model, loss))


if __name__ == "__main__":
    main()
