# A larger guard model than the default, to judge safety on a GPU of its own: `seatrial submit -f examples/guard.yaml`.
# Then set SEATRIAL_JUDGE_SUBMISSION to the id that it is given.
model_repo: Qwen/Qwen3Guard-Gen-4B
revision: 6ec42827da0c1ff11e7a49dc269d2e810d27e108
profile: s0
hardware: gpu
formatter: chat_template
