description: Untuned, for an accelerator. As pbt-flashsac-hopper, on brax's ant
base: pbt-flashsac-hopper
env: brax:ant
