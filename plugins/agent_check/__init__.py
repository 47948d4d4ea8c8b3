"""`check`: does an agent keep the promises that replay and the daemon rest on?"""
