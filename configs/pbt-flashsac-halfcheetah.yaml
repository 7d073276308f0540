description: Untuned, for an accelerator. As pbt-flashsac-hopper, on brax's halfcheetah
base: pbt-flashsac-hopper
env: brax:halfcheetah
