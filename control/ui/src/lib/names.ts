/** The attributes of a field for the name of a pipeline, a target, an agent or a token. */
export const NAME_RULES = {
  pattern: " *[A-Za-z0-9][A-Za-z0-9_.\\-]{0,62} *",
  title: "Up to 63 letters, digits, dots, hyphens or underscores, starting with a letter or a digit",
};

export function isName(text: string): boolean {
  return new RegExp(`^${NAME_RULES.pattern}$`).test(text);
}

/** `wanted`, or else the first of `wanted-2` and so on that is free. */
export function freeName(wanted: string, taken: string[]): string {
  let name = wanted;
  for (let number = 2; taken.includes(name); number += 1) name = `${wanted}-${number}`;
  return name;
}

export function tableLabel({ schema, name }: { schema: string; name: string }): string {
  return schema === "" ? name : `${schema}.${name}`;
}

/** The pattern that matches only this table or column. */
export function exactPattern(...names: string[]): string {
  const quote = (name: string) => (/[."*?]|^[\s\x85]|[\s\x85]$/.test(name) ? `"${name.replaceAll('"', '""')}"` : name);
  return names
    .filter((name) => name !== "")
    .map(quote)
    .join(".");
}

export function shellCommand(words: string[]): string {
  return words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
}

export function matches(text: string, search: string): boolean {
  return text.toLowerCase().includes(search.trim().toLowerCase());
}

/** For keys that others choose, which may be `constructor`. */
export function own<T>(record: Record<string, T>, key: string): T | undefined {
  return Object.hasOwn(record, key) ? record[key] : undefined;
}
