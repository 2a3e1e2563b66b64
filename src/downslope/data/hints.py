"""What a column's name suggests. It is the weakest evidence, for where the cells cannot decide."""

import re

IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|no|nr)\.?$|^id[\W_]|^(row|serial)[\W_]?(names?|num\w*)?$"
    r"|^((row|record|sample)[\W_]?)?(index|idx)$|^unnamed|^__index|^#$)|[a-z\d](ID|Id)$"
    r"|(번호|순번|연번|아이디|番号)$"
)
POSTCODE = re.compile(r"(?i)(^|[\W_])(zip|zipcode|postal|post[\W_]?code|plz)($|[\W_])|우편|郵便")
CODE = re.compile(rf"{POSTCODE.pattern}|(^|[\W_])code($|[\W_])|코드|コード")
QUANTITY = re.compile(
    r"(?i)(^|[\W_])([xtn]|time|step|day|week|month|year|hour|minute|age|size|epoch)s?$"
    r"|(^|[\W_])(price|cost|amount|count|score|level|rate|value|weight|height)($|[\W_])"
)
AMOUNT = re.compile(
    r"(?i)(^|[\W_])(n|num|number|count|cnt|total|amount|quantity|qty|age|price|score|days|years)"
    r"($|[\W_])|(개수|수량|횟수|건수|점수|가격|数|価格)$"
)
CLASS = re.compile(
    r"(?i)(^|[\W_])(class|label|category|type|kind|digit|species|cluster|group|code)(es|s|_?id)?$"
    r"|(종류|분류|유형|등급|클래스|레이블|라벨|種類|分類|クラス|ラベル)$"
)
DATE = re.compile(
    r"(?i)(^|[\W_])(date(time)?|datum|fecha)$|^day$|(날짜|일자|일시|[^파]일|日付|日時|日)$"
)
CLOCK = re.compile(
    r"(?i)^(t|(unix|event)?[\W_]?(date|time|datetime|timestamp|ts)|(time[\W_]?)?step|tick|period"
    r"|day|week|month|quarter|year|yyyymm(dd)?|날짜|일자|일시|시각|연도|日付|日時|時刻|年)$"
)
BIRTH = re.compile(
    r"(?i)birth|(^|[\W_])(born|dob|geb|gebdat\w*)($|[\W_])|(?-i:Born)|geburt|geboren|naissance"
    r"|nacimiento|생년|생일|生年|誕生"
)
# Dates that describe a person or thing, and not when its row was recorded.
TRAIT = re.compile(
    r"(?i)hire|join|sign[\W_]?up|regist|enrol|built|found|releas|입사|가입|入社|登録"
)
ENTITY = re.compile(
    r"(?i)(^|[\W_])(person|people|individual|patient|subject|participant|respondent|user|customer"
    r"|client|student|employee|worker|player|speaker|household|firm|company|store|shop|device"
    r"|machine|sensor|session|account)([\W_]?(id|no|nr|name|code|number|#))?$"
    r"|환자|고객|사용자|회원|매장|患者|顧客|会員|店舗"
)
PIXEL = re.compile(r"(?i)(pixel|px)[\W_]?\d+([\W_]\d+)*|\d+x\d+")
