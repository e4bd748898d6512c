"""Ensembles of small nets that take a table as it comes.

Read `recipe` first: it has the steps of a fit. `columns` reads the table, `design` chooses the
inputs that `encoding` computes, and `members` trains an `ensemble` of nets on folds of them.
"""
