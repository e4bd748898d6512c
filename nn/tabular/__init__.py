"""Ensembles of small nets that take a table as it comes.

`base` has what the `classifier` and the `regressor` share. A fit goes through three stages:

1. Reading. `inference` learns how each column spells its `cells`: as `numerals`, `times` or
   `levels`. From then on `columns` reads any table as floats. `vectors` reads y and the groups.
2. Rows. `rows` merges copies, `groups` looks for groups that nobody declared, and `leaks` warns
   of what neither can mend.
3. Training. Read `recipe` first: it has the steps. `design` chooses the inputs that `encoding`
   computes, `members` trains an `ensemble` on `folds` of them, and `predictors` hold the result.
"""
