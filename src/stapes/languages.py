"""The languages of the two published models that `auto` chooses between, before it loads either."""

PARAKEET_LANGUAGES = """
    bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk
""".split()  # noqa: SIM905

WHISPER_LANGUAGES = """
    af am ar as az ba be bg bn bo br bs ca cs cy da de el en es et eu fa fi fo fr gl gu ha haw he
    hi hr ht hu hy id is it ja jw ka kk km kn ko la lb ln lo lt lv mg mi mk ml mn mr ms mt my ne
    nl nn no oc pa pl ps pt ro ru sa sd si sk sl sn so sq sr su sv sw ta te tg th tk tl tr tt uk
    ur uz vi yi yo zh
""".split()  # noqa: SIM905
