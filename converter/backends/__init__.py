"""The inference engines, and the compilers of Rockchip's two toolkits."""
