# Questions of programming, mathematics and science: another kind of instruction than `everyday`.
data: technical.txt
tune_fraction: 0
credit: Model-written for Steerboard; Apache-2.0
