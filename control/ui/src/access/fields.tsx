import type { ReactNode } from "react";
import type { Role } from "../api/types";
import { SelectField, TextField, textOf } from "../components/Field";

export function NewPasswordField({ label, isOptional }: { label: string; isOptional?: boolean }): ReactNode {
  return (
    <TextField
      label={label}
      name="password"
      type="password"
      autoComplete="new-password"
      minLength={12}
      required={!isOptional}
      hint={`At least 12 characters.${isOptional ? " Left empty, it stays. A new one ends the user's sessions." : ""}`}
    />
  );
}

export function RoleField({ present = "read-only" }: { present?: Role }): ReactNode {
  const hint = "An admin can change everything, and make an agent connect anywhere.";
  return (
    <SelectField label="Role" name="role" defaultValue={present} hint={hint}>
      <option value="read-only">Read-only</option>
      <option value="admin">Admin</option>
    </SelectField>
  );
}

export function roleOf(form: FormData): Role {
  return textOf(form, "role") === "admin" ? "admin" : "read-only";
}

export function roleTitle(role: Role): string {
  return role === "admin" ? "Admin" : "Read-only";
}
