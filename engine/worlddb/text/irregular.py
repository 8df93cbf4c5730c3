"""The English forms that a stemmer cannot bring back to their word. Forms that are also common nouns are left out."""

_FORMS = """become:became begin:began,begun bend:bent bite:bitten blow:blew,blown break:broke,broken bring:brought
    build:built buy:bought catch:caught choose:chose,chosen come:came dig:dug draw:drew,drawn drink:drank,drunk
    drive:drove,driven eat:ate,eaten fall:fell,fallen feed:fed feel:felt fight:fought find:found fly:flew,flown
    forget:forgot,forgotten forgive:forgave,forgiven freeze:froze,frozen get:got,gotten give:gave,given
    go:went,gone,goes grow:grew,grown hang:hung hear:heard hide:hid,hidden hold:held keep:kept know:knew,known
    learn:learnt lend:lent lose:lost make:made mean:meant meet:met pay:paid ride:rode,ridden run:ran say:said
    see:saw,seen seek:sought sell:sold send:sent shake:shook,shaken show:shown sing:sang,sung sit:sat sleep:slept
    speak:spoke,spoken spend:spent stand:stood steal:stole,stolen swim:swam,swum take:took,taken teach:taught
    tear:tore,torn tell:told think:thought throw:threw,thrown understand:understood wake:woke,woken wear:wore,worn
    win:won write:wrote,written child:children foot:feet man:men mouse:mice tooth:teeth wife:wives woman:women"""

PLAIN_FORMS = {form: entry.split(":")[0] for entry in _FORMS.split() for form in entry.split(":")[1].split(",")}
