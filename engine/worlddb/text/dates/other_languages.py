"""Rules for the commonest dates of Chinese, Japanese, Korean, Spanish, French and German."""

import re

from worlddb.text.dates.days import Days, Lean, about, months, occurrence, one_day, period
from worlddb.text.dates.rules import Phrase, Rule, any_of, numbered, words_rule


def _steps(**units: str) -> dict[str, tuple[str, int]]:
    """Read, for each unit, the words for two before, one before, this, one after and two after."""
    return {
        word.replace("_", " "): (unit, step)
        for unit, words in units.items()
        for word, step in numbered(words, -2).items()
    }


_UNSPACED = _steps(
    day="""前天/一昨日/おととい/그저께/그제
        昨天/昨晚/昨日/昨夜/昨晩/きのう/어제/어젯밤
        今天/今晚/今日/今夜/今晩/今朝/오늘
        明天/明晚/明日/あした/내일 后天/後天/明後日/あさって/모레""",
    week="""上上周/上上週/先々週/지지난주 上周/上週/上星期/上个星期/上個星期/先週/지난주/지난_주/저번_주
        本周/这周/這週/本週/这个星期/今週/이번주/이번_주
        下周/下週/下星期/下个星期/来週/다음주/다음_주 下下周/再来週""",
    month="""上上个月/先々月 上个月/上個月/先月/지난달/지난_달 这个月/這個月/本月/今月/이번달/이번_달
        下个月/下個月/来月/다음달/다음_달 下下个月/再来月""",
    year="一昨年/재작년 去年/昨年/작년/지난해 今年/올해 明年/来年/내년 再来年/내후년",
)
_SPACED = _steps(
    day="""anteayer/antier/avant-hier/vorgestern ayer/anoche/hier/gestern
        hoy/esta_noche/esta_mañana/esta_tarde/aujourd'hui/ce_soir/ce_matin/heute mañana/demain/morgen
        pasado_mañana/après-demain/übermorgen""",
    week="""vorletzte_woche semana_pasada/semaine_dernière/semaine_passée/letzte_woche/letzten_woche/vorige_woche
        esta_semana/cette_semaine/diese_woche/dieser_woche
        próxima_semana/semana_que_viene/semaine_prochaine/nächste_woche/nächsten_woche übernächste_woche""",
    month="""vorletzten_monat mes_pasado/mois_dernier/letzten_monat este_mes/ce_mois/diesen_monat/diesem_monat
        próximo_mes/mes_que_viene/mois_prochain/nächsten_monat übernächsten_monat""",
    year="""vorletztes_jahr año_pasado/année_dernière/an_dernier/letztes_jahr/letzten_jahr
        este_año/cette_année/dieses_jahr/diesem_jahr
        próximo_año/año_que_viene/année_prochaine/an_prochain/nächstes_jahr/nächsten_jahr übernächstes_jahr""",
)
_MONTHS = numbered("""enero/janvier/januar febrero/février/februar marzo/mars/märz abril/avril/april mayo/mai
    junio/juin/juni julio/juillet/juli agosto/août/august septiembre/septembre/september octubre/octobre/oktober
    noviembre/novembre/november diciembre/décembre/dezember""")
_UNITS = {
    word: unit
    for unit, words in {
        "day": "día días jour jours tag tagen 天 日 일",
        "week": "semana semanas semaine semaines woche wochen 周 週 週間 星期 个星期 주 주일",
        "month": "mes meses mois monat monaten 个月 個月 ヶ月 か月 カ月 개월 달",
        "year": "año años an ans jahr jahren 年 년",
    }.items()
    for word in words.split()
}
_COUNTS = numbered("""un/una/une/einem/einer/一 dos/deux/zwei/二/两/兩 tres/trois/drei/三 cuatro/quatre/vier/四
    cinco/cinq/fünf/五 seis/six/sechs/六 siete/sept/sieben/七 ocho/huit/acht/八 nueve/neuf/neun/九 diez/dix/zehn/十""")
_HAN_DIGITS = {ord(digit): str(number) for number, digit in enumerate("〇一二三四五六七八九")} | {ord("零"): "0"}

# One character of each word is enough to screen for it.
CUE_CHARACTERS = "".join(sorted({word[-1] for word in _UNSPACED} | set("年月년월前전")))

_COUNT = f"(?P<count>[0-9]{{1,3}}|{any_of(_COUNTS)})"
_UNIT = f"(?P<unit>{any_of(_UNITS)})"
_NUMERAL = "[0-9〇零一二三四五六七八九十]"
_YEAR_WORDS = any_of(word for word, (unit, _) in _UNSPACED.items() if unit == "year")

# "Hier" is also German for "here", and "mañana" and "Morgen" also mean "morning".
_FRENCH = re.compile(r"\b(?:je|j'|c'|nous|vous|elle|ils?|le|la|les|est|et|une?|soir|matin|suis|avons|était|depuis)\b")
_LEADS_MORNING = re.compile(r"\b(?:la|una|cada|de|guten|am|jeden|heute|gestern|diesen|einen|der|den|zum)\s$")


def _word(phrase: Phrase) -> Days | None:
    word = " ".join(phrase.match[0].split())
    start, end = phrase.match.span()
    if word == "hier" and not _FRENCH.search(phrase.match.string, max(0, start - 60), end + 60):
        return None
    if word in ("mañana", "morgen") and phrase.follows(_LEADS_MORNING):
        return None
    return period(phrase.today(), *(_SPACED.get(word) or _UNSPACED[word]))


def _ago(phrase: Phrase) -> Days:
    count = _COUNTS.get(phrase.group("count")) or int(phrase.group("count"))
    return about(phrase.today(), _UNITS[phrase.group("unit")], -count, -count)


def _named_month(phrase: Phrase) -> Days | None:
    name, day = phrase.group("month"), phrase.group("day")
    # These are English words too, so they need more than a number beside them.
    if name in ("mars", "mayo", "april", "august", "september", "november") and not (
        (day and (phrase.group("year") or phrase.group("mark") or phrase.group("lead"))) or phrase.group("lead")
    ):
        return None
    if not (day or phrase.group("year") or phrase.group("lead")):
        return None
    return _date(phrase, int(phrase.group("year")) if phrase.group("year") else None, _MONTHS[name], day)


def _marked(phrase: Phrase) -> Days | None:
    """Read a date in which a character follows each number: 2024年3月5日, 2024년 3월."""
    year = _numeral(phrase.group("year")) if phrase.group("year") else None
    if word := phrase.group("year_word"):
        year = phrase.today().year + _UNSPACED[word][1]
    if month := phrase.group("month"):
        return _date(phrase, year, _numeral(month), phrase.group("day"))
    return months(year, 1, 12) if year and 1500 <= year < 2100 else None


def _date(phrase: Phrase, year: int | None, month: int, day: str) -> Days:
    def in_year(year: int) -> Days:
        first = one_day(year, month, _numeral(day) if day else 1)
        return first if day else months(year, month)

    if year is not None:
        return in_year(year)
    today = phrase.today()
    return occurrence(today, Lean.NEAREST, lambda step: in_year(today.year + step))


def _numeral(written: str) -> int:
    tens, ten, ones = written.translate(_HAN_DIGITS).partition("十")
    return int(tens or 1) * 10 + int(ones or 0) if ten else int(tens)


RULES = [
    words_rule([max(re.split("[ '-]", words), key=len) for words in _SPACED], any_of(_SPACED), _word),
    words_rule(["hace", "y", "vor"], f"(?:hace|il y a|vor) {_COUNT} {_UNIT}", _ago),
    words_rule(
        _MONTHS,
        r"(?:(?P<lead>le|en|im) )?(?:(?P<day>[0-3]?[0-9])(?P<mark>er|\.| de)? )?"
        f"(?P<month>{any_of(_MONTHS)})(?: (?:del? )?(?P<year>[12][0-9]{{3}}))?",
        _named_month,
    ),
    # The characters ruled out before a word would make it the tail of another: 以前天气, 说明天气, 如今年轻.
    Rule({word[-1] for word in _UNSPACED}, f"(?<![以之目说說如])(?:{any_of(_UNSPACED)})", _word),
    Rule("前전", f"(?<!{_NUMERAL})(?<![月월])(?<!월 ){_COUNT} ?{_UNIT} ?[前전]", _ago),
    Rule(
        "年년月월",
        f"(?<!{_NUMERAL})(?:(?:(?P<year>{_NUMERAL}{{4}}) ?[年년]|(?P<year_word>{_YEAR_WORDS})の?) ?)?"
        f"(?P<month>{_NUMERAL}{{1,2}}) ?[月월](?: ?(?P<day>{_NUMERAL}{{1,3}}) ?[日号號일])?",
        _marked,
    ),
    Rule("年년", f"(?<!{_NUMERAL})(?P<year>{_NUMERAL}{{4}}) ?[年년](?![間间前代])", _marked),
]
