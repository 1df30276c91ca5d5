"""A watched policy file across restarts, for any kind of ledger."""

from support.gate import REFUNDS, UNATTENDED

END = "# end of policy\n"


def change_back_while_stopped(gate):
    gate.configure('[server]\nwatch_policy = "../watched.toml"')

    def active_after_a_start_with(policy):
        gate.write("watched.toml", policy + END)
        gate.serve().stop()
        return gate.json("status")["policy_version"]

    strict, loose = map(active_after_a_start_with, [REFUNDS, UNATTENDED])
    assert strict != loose
    assert active_after_a_start_with(REFUNDS) == strict

    # A restart alone does not undo what an operator did.
    assert active_after_a_start_with(UNATTENDED) == loose
    gate.run("policy", "rollback")
    assert active_after_a_start_with(UNATTENDED) == strict
