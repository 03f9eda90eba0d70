"""Table 2 of Andruski-Guimaraes and Bubniak, on the fatty acids of vegetable oils (Brodnjak-Voncina et al. 2005).

The paper has 120 samples of its five oils, and 3 of its 10 pairs are separated. The public data hold 78 such samples,
only 2 of them corn and 3 peanut, and on those every pair is.
"""

import pandas as pd

import chanceglm as cg

OILS = ["rapeseed", "sunflower", "peanut", "corn", "pumpkin"]


def data():
    table = cg.datasets.load("oils")
    table = table[table["class"].isin(OILS)]
    return table.drop(columns="class"), pd.Categorical(table["class"], categories=OILS)


def build() -> cg.Problem:
    return cg.SeparationProblem(*data())


if __name__ == "__main__":
    result = cg.detect_separation(*data(), reference="pumpkin")
    pairs = result.pairs
    columns = {f"u{OILS.index(r) + 1}{OILS.index(t) + 1}": pair.u for (r, t), pair in pairs.iterrows()}
    table = (pd.DataFrame(columns).round(2) + 0.0).astype(object)
    table.loc["S"] = pairs.S.round(2).to_numpy()
    table.loc["verdict"] = pairs.kind.to_numpy()
    print(__doc__)
    print(f"Table 2. Groups 1 to 5 are {', '.join(OILS)}.\n{table.to_string()}\n")
    print(result)
