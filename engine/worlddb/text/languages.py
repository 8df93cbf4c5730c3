"""The small words of other languages than English, folded as terms are."""

import re

# After the bar come those that are also English words or common names, and so say nothing of a text's language.
_SPACED = {
    "german": """der das dem des ein eine einen einem einer eines kein keine ich mich mir mein meine meinen meinem
        meiner meines du dich dir dein deine er ihn ihm sein seine seinen sie ihr ihre ihren es wir uns unser unsere
        unseren sich wer wen wem wo wohin woher wann wie warum wieso welche welcher welches welchen welchem wieviel
        viel viele ist sind bist waren habe haben hatte hatten wird werde werden wurde kann konnen muss soll nicht und
        oder aber auch auf aus bei beim fur mit nach von vom vor zu zum zur uber um im als dass gibt heisst
        heisse | die den was bin war hat hast am an in ins man so will""",
    "spanish": """el los las un una unos unas del yo mi mis tu tus su sus ella nosotros nuestro nuestra nuestros se le
        les lo que cual cuales quien quienes donde adonde cuando como cuanto cuanta cuantos cuantas es esta estan estoy
        este fue tengo tiene tienen tenemos hace hago por para con en y pero llama llamo
        | la al de me te a o soy son era he ha han hay no sin""",
    "french": """le les un une des du je j mon mes ta tes sa ses il elle nous vous ils notre votre se ce cette
        qui que qu quoi quel quelle quels quelles ou quand pourquoi combien est suis sont etait avons dans sur avec et
        pas ne l | la de ma me moi ton son ai a au aux en comment pour par d""",
    "italian": """il lo gli le un uno una del della dei di io mio miei mie tuo tua suo sua mi si che chi cosa quale qual
        quali quando perche quanto quanta quanti sono ho abbiamo nel nella con su non
        | i la mia dove come e ha a al da in per""",
    "portuguese": """os um uma dos das eu meu minha meus minhas seu sua ele ela nosso nossa se que qual quais quem onde
        quando como quanto quanta quantos esta estou foi tenho tem em na nos nas com por para nao
        | o a as do da de me e sou sao no""",
    "russian": """я меня мне мой моя мое моё мои моего моей ты вы он она мы нас наш наша они его ее её что кто где куда
        когда как какой какая какое какие какую сколько почему это есть был была было в во на у с со к по из за о об от
        для и а или не ли |""",
}

TELLING = {language: frozenset(words.partition("|")[0].split()) for language, words in _SPACED.items()}
SMALL_WORDS = {language: frozenset(words.replace("|", " ").split()) for language, words in _SPACED.items()}

# Chinese and Japanese have no spaces, so their small words are cut out of the text, and only out of a question.
_ASKS = re.compile("[？?]|什么|什麼|哪|谁|誰|多少|怎么|怎麼|[吗嗎呢]$|すか")
_CHINESE = re.compile(
    "[为為]?什[么麼](?:时候|時候)?|怎[么麼][样樣]?|如何|多少|哪[里裡儿兒个個些种種]?|[我你您他她][们們]?"
    "|(?<!目)的|(?<![现現存实實])在|了(?!解)|(?<![共温暖])和(?!平)|[是吗嗎呢谁誰几幾叫]"
)
_JAPANESE = re.compile(
    "私|僕|何|誰|どこ|いつ|どんな|で(?:す|した)か?|[てで]?い?ま(?:す|した)か?|(?<![ぁ-ゖ])[のはをがにでへと]"
)
_KANA = re.compile("[ぁ-ゖ]")


def without_unspaced_small_words(query: str) -> str:
    if query.isascii() or not _ASKS.search(query):
        return query
    rest = (_JAPANESE if _KANA.search(query) else _CHINESE).sub(" ", query)
    return rest if any(map(str.isalnum, rest)) else query
