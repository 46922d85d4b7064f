"""gensim's CBOW step is the gradient times the number of context words. Needs gensim.

Its forward pass averages the context, and its update of the context leaves that division out.
"""

import numpy as np
from gensim.models import Word2Vec
from gensim.models.word2vec_inner import train_batch_cbow

import gradcheck_ext as gx

SENTENCE, RATE = ["a", "b", "c", "d", "e"], 1e-3

model = Word2Vec(
    vector_size=16, window=4, shrink_windows=False, min_count=1, sample=0, hs=1, negative=0
)
model.build_vocab([SENTENCE])
rng = np.random.default_rng(0)
model.wv.vectors[:] = rng.normal(size=model.wv.vectors.shape) / 4
model.syn1[:] = rng.normal(size=model.syn1.shape) / 4


def loss(x: dict[str, np.ndarray]) -> float:
    total = 0.0
    for word in SENTENCE:
        context = x["words"][[model.wv.get_index(other) for other in SENTENCE if other != word]]
        path, code = (model.wv.get_vecattr(word, key) for key in ("point", "code"))
        total += np.logaddexp(0, (2.0 * code - 1) * (x["tree"][path] @ context.mean(0))).sum()
    return total


def step(_: object) -> None:
    scratch = np.zeros((2, model.vector_size), np.float32)
    train_batch_cbow(model, [SENTENCE], RATE, scratch[0], scratch[1], False)


weights = {"words": model.wv.vectors, "tree": model.syn1}
# gensim reads its sigmoid from a table, which is coarser than float32.
report = gx.check(loss, weights, update=step, lr=RATE, inplace=True, wrt="words", rtol=0.05)
print(report)
