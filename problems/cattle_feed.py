"""The cheapest cattle feed with enough protein in 95% of batches (van de Panne and Popp 1963)."""

import numpy as np

import chanceglm as cg

INGREDIENTS = ["barley", "oats", "sesame", "groundnut meal"]
COST = np.array([24.55, 26.75, 39.00, 40.50])
FAT = np.array([2.3, 5.6, 11.1, 1.3])
PROTEIN_MEAN = np.array([12.0, 11.9, 41.8, 52.1])
PROTEIN_VARIANCE = np.array([0.28, 0.19, 20.5, 0.62])

mix = cg.Variable(4, name="mix", labels=INGREDIENTS)


def build(probability: float = 0.95) -> cg.Problem:
    protein = cg.Normal(PROTEIN_MEAN, std=np.sqrt(PROTEIN_VARIANCE))
    enough_protein = cg.Prob(protein @ mix >= 21, name="protein") >= probability
    return cg.Problem(COST @ mix, [mix >= 0, cg.sum(mix) == 1, FAT @ mix >= 5, enough_protein])


if __name__ == "__main__":
    problem = build()
    solution = problem.solve()
    print(f"Cost {solution.objective:.4f}, against {build(0.5).solve().objective:.4f} if the mean protein were enough")
    for ingredient, share in zip(INGREDIENTS, solution[mix], strict=True):
        print(f"  {ingredient:<16}{abs(share):6.1%}")
    print(problem.audit(solution, seed=0).to_string(index=False))
