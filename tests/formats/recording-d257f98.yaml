# Written by `pytest --hermes-record`.
format: 1
servers:
  s:
    calls:
    - tool: f
      arguments:
        texts:
        - 1e3
        - 1E3
        - 1e+3
        - 1e-3
        - -1e3
        - 1.0e3
        - 1.e3
        - '1.0e+3'
        - .5e3
        - '.5'
        - -.5
        - +.5
        - '5.'
        - ._
        - ._5
        - '1.10'
        - '.inf'
        - '-.inf'
        - '.nan'
        - inf
        - 08
        - 09
        - -08
        - '007'
        - '0'
        - '-0'
        - '+1'
        - 0o7
        - 0O7
        - -0o7
        - '0x1F'
        - '0x1e3'
        - '0b11'
        - '1_000'
        - _1
        - -_1
        - +_
        - 0_8
        - '1__'
        - '1:30'
        - 1:60
        - 0:30
        - '1:30.5'
        - y
        - Y
        - n
        - N
        - 'yes'
        - 'Yes'
        - 'YES'
        - 'no'
        - 'No'
        - 'NO'
        - 'on'
        - 'off'
        - 'On'
        - 'OFF'
        - 'true'
        - 'True'
        - 'false'
        - tRue
        - 'null'
        - 'Null'
        - '~'
        - nil
        - '='
        - '<<'
        - '!'
        - '&'
        - '*'
        - '-'
        - '?'
        - ':'
        - '2024-01-02'
        - 2024-1-2
        - '2024-01-02T03:04:05Z'
        - '2024-01-02t03:04:05.6+01:00'
        - '2024-13-45'
        - 03:04:05
        - ?a
        - :a
        - 'a:'
        - a?b
        - -a
        - '---'
        - '...'
        - '#a'
        - a#b
        - '%a'
        - '@a'
        - '`a'
        - '[a]'
        - '{a}'
        - a,b
        - '''a'''
        - '"a"'
        - \n
        - café
        - 日本語
        - 😀
        - ''
        - ' '
        - ' a'
        - 'a '
        - 'a: b'
        - 'a #b'
        - '- a'
        - '2024-01-02 03:04:05'
        - "a\tb"
        - "a b"
        - |-
          a
          b
        - |
          a
          b
        - |+
          a

        - |2+

        - |2-

          a
        - |2-
           a
          b
        - "a \nb"
        - |
          a
            b
        - "a\r\nb"
        - |
          #a
          ---
        - "\0"
        - "\e[0m"
        - "\N"
        - "\L"
        - "\uFEFF"
        - "\uD800"
        - 'word word word word word word word word word word word word word word word word word word word
          word word word word word word word word word word word word word word word word word word word
          word word word word word word word word word word word word '
        - two  spaces two  spaces two  spaces two  spaces two  spaces two  spaces two  spaces two  spaces
          two  spaces two  spaces two  spaces two  spaces two  spaces two  spaces two  spaces two  spaces
          two  spaces two  spaces two  spaces two  spaces end
        - xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx
        - "a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t\
          \ b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\\
          \ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t\
          \ b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ "
        - 'it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so it''s:
          so it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so
          it''s: so '
        keys:
          1e3: 1
          1E3: 1
          1e+3: 1
          1e-3: 1
          -1e3: 1
          1.0e3: 1
          1.e3: 1
          '1.0e+3': 1
          .5e3: 1
          '.5': 1
          -.5: 1
          +.5: 1
          '5.': 1
          ._: 1
          ._5: 1
          '1.10': 1
          '.inf': 1
          '-.inf': 1
          '.nan': 1
          inf: 1
          08: 1
          09: 1
          -08: 1
          '007': 1
          '0': 1
          '-0': 1
          '+1': 1
          0o7: 1
          0O7: 1
          -0o7: 1
          '0x1F': 1
          '0x1e3': 1
          '0b11': 1
          '1_000': 1
          _1: 1
          -_1: 1
          +_: 1
          0_8: 1
          '1__': 1
          '1:30': 1
          1:60: 1
          0:30: 1
          '1:30.5': 1
          y: 1
          Y: 1
          n: 1
          N: 1
          'yes': 1
          'Yes': 1
          'YES': 1
          'no': 1
          'No': 1
          'NO': 1
          'on': 1
          'off': 1
          'On': 1
          'OFF': 1
          'true': 1
          'True': 1
          'false': 1
          tRue: 1
          'null': 1
          'Null': 1
          '~': 1
          nil: 1
          '=': 1
          '<<': 1
          '!': 1
          '&': 1
          '*': 1
          '-': 1
          '?': 1
          ':': 1
          '2024-01-02': 1
          2024-1-2: 1
          '2024-01-02T03:04:05Z': 1
          '2024-01-02t03:04:05.6+01:00': 1
          '2024-13-45': 1
          03:04:05: 1
          ?a: 1
          :a: 1
          'a:': 1
          a?b: 1
          -a: 1
          '---': 1
          '...': 1
          '#a': 1
          a#b: 1
          '%a': 1
          '@a': 1
          '`a': 1
          '[a]': 1
          '{a}': 1
          a,b: 1
          '''a''': 1
          '"a"': 1
          \n: 1
          café: 1
          日本語: 1
          😀: 1
          ? ''
          : 1
          ' ': 1
          ' a': 1
          'a ': 1
          'a: b': 1
          'a #b': 1
          '- a': 1
          '2024-01-02 03:04:05': 1
          "a\tb": 1
          "a b": 1
          ? |-
            a
            b
          : 1
          ? |
            a
            b
          : 1
          ? |+
            a

          : 1
          ? |2+

          : 1
          ? |2-

            a
          : 1
          ? |2-
             a
            b
          : 1
          ? "a \nb"
          : 1
          ? |
            a
              b
          : 1
          ? "a\r\nb"
          : 1
          ? |
            #a
            ---
          : 1
          "\0": 1
          "\e[0m": 1
          ? "\N"
          : 1
          ? "\L"
          : 1
          "\uFEFF": 1
          "\uD800": 1
          ? 'word word word word word word word word word word word word word word word word word word
            word word word word word word word word word word word word word word word word word word
            word word word word word word word word word word word word word word '
          : 1
          ? two  spaces two  spaces two  spaces two  spaces two  spaces two  spaces two  spaces two  spaces
            two  spaces two  spaces two  spaces two  spaces two  spaces two  spaces two  spaces two  spaces
            two  spaces two  spaces two  spaces two  spaces end
          : 1
          xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx: 1
          ? "a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t\
            \ b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t\
            \ b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t\
            \ b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ a\t b\\ "
          : 1
          ? 'it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so
            it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so it''s: so
            it''s: so it''s: so '
          : 1
        others:
        - 0
        - -7
        - 1180591620717411303424
        - 1.5
        - -0.0
        - 1000.0
        - 1.0e+20
        - 1.0e-07
        - 1.5e+300
        - .inf
        - true
        - false
        - null
        - []
        - {}
        - - - 1
