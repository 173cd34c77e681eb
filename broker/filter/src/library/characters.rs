//! How Java 8 classifies UTF-16 code units: digits, white space and case.

const SPACE: u16 = b' ' as u16;

/// The zero of each script whose digits Java 8 parses.
const ZEROS: [u16; 35] = [
    0x30, 0x660, 0x6F0, 0x7C0, 0x966, 0x9E6, 0xA66, 0xAE6, 0xB66, 0xBE6, 0xC66, 0xCE6, 0xD66,
    0xE50, 0xED0, 0xF20, 0x1040, 0x1090, 0x17E0, 0x1810, 0x1946, 0x19D0, 0x1A80, 0x1A90, 0x1B50,
    0x1BB0, 0x1C40, 0x1C50, 0xA620, 0xA8D0, 0xA900, 0xA9D0, 0xAA50, 0xABF0, 0xFF10,
];

/// How far each full-width Latin letter is from its ASCII form.
const FULL_WIDTH_OFFSET: u16 = 0xFEE0;

/// The value of a decimal digit of any script.
fn decimal_digit(unit: u16) -> Option<u8> {
    let zero = ZEROS
        .iter()
        .find(|zero| (**zero..**zero + 10).contains(&unit))?;
    Some((unit - zero) as u8)
}

/// `Character.isDigit`
pub(super) fn is_digit(unit: u16) -> bool {
    decimal_digit(unit).is_some()
}

/// The ASCII character that `Integer.parseInt` takes a code unit for, or `?` if there is none.
pub(super) fn to_ascii_in_number(unit: u16) -> char {
    match unit {
        ..0x80 => char::from(unit as u8),
        0xFF21..=0xFF3A | 0xFF41..=0xFF5A => char::from((unit - FULL_WIDTH_OFFSET) as u8),
        _ => decimal_digit(unit).map_or('?', |digit| char::from(b'0' + digit)),
    }
}

/// `Character.isWhitespace`, which leaves out the spaces that do not break.
pub(super) fn is_whitespace(unit: u16) -> bool {
    matches!(
        unit,
        0x09..=0x0D
            | 0x1C..=0x20
            | 0x1680
            | 0x180E
            | 0x2000..=0x2006
            | 0x2008..=0x200A
            | 0x2028
            | 0x2029
            | 0x205F
            | 0x3000
    )
}

/// `String.trim`, which removes spaces and ASCII control characters.
pub(super) fn trim(text: &[u16]) -> &[u16] {
    let Some(last) = text.iter().rposition(|unit| *unit > SPACE) else {
        return &[];
    };
    let first = text.iter().position(|unit| *unit > SPACE).unwrap_or(last);
    &text[first..=last]
}

/// What `String.equalsIgnoreCase` compares: the lower case of the upper case.
pub(super) fn fold_case(unit: u16) -> u16 {
    let Some(letter) = char::from_u32(unit.into()) else {
        return unit;
    };
    // Java leaves a letter as it is if its upper case takes several, as that of ß does.
    let mut upper_case = letter.to_uppercase();
    let upper = match upper_case.len() {
        1 => upper_case.next().unwrap_or(letter),
        _ => letter,
    };
    upper.to_lowercase().next().unwrap_or(upper) as u16
}
